"""The sampler's settings. A saved model holds them, so this file imports no JAX."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SamplerSettings:
    draws: int
    chains: int
    tune: int | str
    target_accept: float
    device: str
    progressbar: bool | str
    retry: bool = True
