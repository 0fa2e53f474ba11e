"""Tests on a CUDA device. They use unittest, so that `make gpu` needs no pytest, and torch's default TF32 settings."""

import os
import sys
import unittest
from pathlib import Path

import numpy as np
import timm
import torch

from paretotta.methods import adapt, min_norm_weights
from paretotta.methods.registry.catalog import METHODS
from paretotta.methods.selfcheck import run_checks

sys.path.append(str(Path(__file__).parents[1] / "support"))
from trace_networks import BATCHES, LEARNING_RATES_BY_NORM, TRACES, create_network, run_batches

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")


@unittest.skipUnless(torch.cuda.is_available(), "needs a GPU")
class CudaTests(unittest.TestCase):
    def test_self_checks_pass(self):
        # A study uses this mode too. Without it, a repeated run need not be bitwise identical.
        torch.set_deterministic_debug_mode("error")
        self.addCleanup(torch.set_deterministic_debug_mode, "default")
        self.assertEqual([check for check in run_checks(torch.device("cuda")) if not check.passed], [])

    def test_logits_match_reference_traces(self):
        for norm, lr in LEARNING_RATES_BY_NORM.items():
            for method in ("source", "tent", "sar", "tent+sam", "tent+pareto", "tent+paretosam", "sar+paretosam"):
                with self.subTest(norm=norm, method=method):
                    logits = run_batches(adapt(create_network(norm).cuda(), method, lr=lr, ng=16)).cpu()
                    np.testing.assert_allclose(logits[[0, 1, 5, 11]], TRACES[f"{norm}/logits/{method}"], atol=1e-6)

    def test_methods_resume_from_state_dict(self):
        for name in METHODS.keys() - {"dda"}:
            with self.subTest(method=name):
                method = f"{name}+paretosam" if METHODS[name].is_objective else name
                model = create_network("bn" if name in ("norm", "alpha-bn") else "gn").cuda()
                adapter = adapt(model, method, optimizer="adam", views=2, source_data=BATCHES[:2])
                run_batches(adapter, BATCHES[:2])
                state = adapter.state_dict()
                expected = run_batches(adapter, BATCHES[2:4])
                adapter.load_state_dict(state)
                torch.testing.assert_close(run_batches(adapter, BATCHES[2:4]), expected)

    def test_timm_models_use_one_pass(self):
        for name in ("resnet50_gn", "vit_base_patch16_224", "convnext_atto", "resnet18"):
            with self.subTest(model=name):
                adapter = adapt(timm.create_model(name).cuda(), "tent+pareto", batch_statistics=False)
                adapter(torch.rand(8, 3, 224, 224))
                self.assertEqual(adapter.provenance["gradient_path"], "one-pass")

    def test_min_norm_weights_preserves_device(self):
        self.assertTrue(min_norm_weights(torch.eye(3).cuda()).is_cuda)
