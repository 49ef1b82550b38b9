"""Sidelong: live multi-view face detection on a CPU."""

# Python cannot import this once the main thread has exited, and another thread may first use a lazy name after that.
import concurrent.futures.thread  # noqa: F401

# These imports are lazy, so that the command starts quickly and can report which system library is missing.
lazy from sidelong.atomic_files import create_stale_file_remover, write_atomically
lazy from sidelong.blurring import BLUR_MARGIN, BLUR_SHAPES, BLUR_STYLES, BlurShape, BlurStyle, blur, plan_masks
lazy from sidelong.classic.classifier import CascadeClassifier
lazy from sidelong.concurrency import CPU_COUNT
lazy from sidelong.cropping import crops
lazy from sidelong.detections import Detection, Detections
lazy from sidelong.detector import Detector, Inspection
lazy from sidelong.drawing import VIEW_COLORS, Annotation, Overlay, build_annotations, draw, plan_annotations
lazy from sidelong.errors import ModelError, TrainingError
lazy from sidelong.evaluation import MATCH_IOU, Evaluation, evaluate
lazy from sidelong.kernels.isa import get_instruction_set
lazy from sidelong.model.schema import Model, ViewSummary
lazy from sidelong.model.serialization import hash_model, list_bundled_models, load_model, save_model, save_xml
lazy from sidelong.patch_edits import PatchEdit, apply_edits
lazy from sidelong.tracker import Tracker
lazy from sidelong.validation import MAX_PIXELS, check_regular_file

__all__ = [
    "BLUR_MARGIN", "BLUR_SHAPES", "BLUR_STYLES", "CPU_COUNT", "MATCH_IOU", "MAX_PIXELS", "VIEW_COLORS", "Annotation",
    "BlurShape", "BlurStyle", "CascadeClassifier", "Detection", "Detections", "Detector", "Evaluation", "Inspection",
    "Model", "ModelError", "Overlay", "PatchEdit", "Tracker", "TrainingError", "ViewSummary", "apply_edits", "blur",
    "build_annotations", "check_regular_file", "create_stale_file_remover", "crops", "draw", "evaluate",
    "get_instruction_set", "hash_model", "list_bundled_models", "load_model", "plan_annotations", "plan_masks",
    "save_model", "save_xml", "write_atomically",
]  # fmt: skip
