"""The published formulas, operator by operator: the oracle for the fast versions."""

import torch
from torch.fft import fft2, ifft2
from torch.nn import functional as F


def omni_kernel(module, x):
    y = F.gelu(module.enter(x))
    f = ifft2(module.frequency_attention(y.mean((2, 3), keepdim=True)) * fft2(y)).abs()
    s = module.spatial_attention(f.mean((2, 3), keepdim=True)) * f
    gate = ifft2(module.gate_map(s) * fft2(module.gate_signal(s))).abs()
    g = module.alpha[:, None, None] * gate + module.beta[:, None, None] * s
    return module.leave(F.relu(x + module.row(y) + module.column(y) + module.square(y) + module.point(y) + g))


def attention_block(module, x):
    query, key, value = module.qkv(x).chunk(3, 1)
    heads = []
    for q, k, v in zip(*(part.flatten(2).split(32, 1) for part in (query, key, value)), strict=True):
        weights = (torch.einsum("bci,bcj->bij", q, k) / 32**0.5).softmax(-1)
        heads.append(torch.einsum("bij,bcj->bci", weights, v))
    x = x + module.project(torch.cat(heads, 1).reshape(x.shape) + module.position(value))
    return x + module.mlp(x)
