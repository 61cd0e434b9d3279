"""Measurements of speed and validity. Run each as ``python -m benchmarks.<topic>``."""

import os

# Every figure is for one thread. BLAS reads these once, when numpy is first imported.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
