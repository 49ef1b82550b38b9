"""`python -m sidelong` runs the `sidelong` command."""

from sidelong.app.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
