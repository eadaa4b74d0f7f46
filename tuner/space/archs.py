"""GPU families and their limits. Where there is a device, its own answers replace these."""

from dataclasses import dataclass

from tuner.errors import TunerError


@dataclass(frozen=True)
class Arch:
    name: str
    warp_size: int
    max_smem_bytes: int
    """For one block; on NVIDIA, the opt-in maximum."""
    max_registers: int
    """For one thread; on AMD's CDNA, vector and accumulation registers together."""
    max_threads: int = 1024
    fp8: tuple[str, ...] = ()
    """The FP8 types that the matrix units take."""
    has_tma: bool = False
    has_block_scaling: bool = False

    def constants(self) -> dict[str, int | bool | str]:
        """What a rule may read of the arch."""
        return {
            "arch": self.name,
            "warp_size": self.warp_size,
            "max_threads": self.max_threads,
            "max_smem_bytes": self.max_smem_bytes,
            "max_registers": self.max_registers,
            "has_fp8": bool(self.fp8),
            "has_tma": self.has_tma,
            "has_block_scaling": self.has_block_scaling,
        }


_OCP_FP8 = ("e4m3fn", "e5m2")

ARCHS = {
    arch.name: arch
    for arch in (
        Arch("sm80", 32, 166_912, 255),
        Arch("sm86", 32, 101_376, 255),
        Arch("sm89", 32, 101_376, 255, fp8=_OCP_FP8),
        Arch("sm90", 32, 232_448, 255, fp8=_OCP_FP8, has_tma=True),
        Arch("sm100", 32, 232_448, 255, fp8=_OCP_FP8, has_tma=True, has_block_scaling=True),
        Arch("sm120", 32, 101_376, 255, fp8=_OCP_FP8, has_tma=True, has_block_scaling=True),
        Arch("gfx90a", 64, 65_536, 512),
        Arch("gfx942", 64, 65_536, 512, fp8=("e4m3fnuz", "e5m2fnuz")),
        Arch("gfx950", 64, 163_840, 512, fp8=_OCP_FP8, has_block_scaling=True),
        Arch("gfx1100", 32, 65_536, 256),
    )
}

DEFAULT_ARCH = "sm90"
"""What is counted and compiled for when there is no GPU and no arch was named."""


def get_arch(name: str) -> Arch:
    """Look an arch up by name; `SM_90` means `sm90`."""
    arch = ARCHS.get(name.strip().lower().replace("_", ""))
    if arch is None:
        raise TunerError(f"unknown arch {name!r}; choose one of {', '.join(ARCHS)}")
    return arch
