import subprocess
import sys
from pathlib import Path


def test_camera_tests_pass_in_process_with_fake_camera(fake_camera):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", Path(__file__).with_name("with_camera")]
    environment = fake_camera.environment | {"OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT": "1"}
    child = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert child.returncode == 0, child.stdout + child.stderr
