"""The options of Kaldi's filterbank, which s3prl and pyannote.audio both pass on."""

from dalsegno.importing.stated import Stated

# As our filterbank has them. Dither is noise, which the weights do not depend on.
_FILTERBANK = {
    "blackman_coeff": 0.42,
    "frame_length": 25.0,
    "frame_shift": 10.0,
    "high_freq": 0.0,
    "htk_compat": False,
    "low_freq": 20.0,
    "preemphasis_coefficient": 0.97,
    "remove_dc_offset": True,
    "round_to_power_of_two": True,
    "snip_edges": True,
    "subtract_mean": False,
    "use_energy": False,
    "use_log_fbank": True,
    "use_power": True,
    "vtln_warp": 1.0,
}


def require_usual_filterbank(options: Stated) -> None:
    options.require(**_FILTERBANK)
