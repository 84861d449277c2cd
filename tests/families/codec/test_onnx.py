"""The ONNX files, against the file helpers, at shapes that the export's own check does not try."""

import numpy as np
import onnxruntime
import pytest

from dalsegno.engine.export import export_model
from tests.families.codec.builders import speech, waveform_codec

CODECS = ["own-dac", "own-spectral-dac", "own-spectral-facodec", "mimi", "encodec", "dac"]


@pytest.mark.slow
@pytest.mark.parametrize("name", CODECS)
def test_both_graphs_work_at_any_length_and_bitrate(name, tmp_path):
    codec = waveform_codec(name)
    export_model(codec, tmp_path, "onnx")
    encoder, decoder = (
        onnxruntime.InferenceSession(tmp_path / f"{part}.onnx") for part in ("encoder", "decoder")
    )
    for samples, stages in [(1, codec.stages), (20_001, codec.fewest_stages)]:
        audio = speech(samples + 1500, 8000)[1500:]
        codes = codec.encode(audio, bitrate=codec.bitrate(stages))
        tokens, *timbre = encoder.run(None, {"waveform": audio[None]})
        assert np.mean(tokens[0, :, :stages] != codes.tokens) < 0.01
        inputs = {"tokens": codes.tokens[None].astype(np.int64)}
        if timbre:
            np.testing.assert_allclose(timbre[0][0], codes.timbre, atol=1e-3)
            inputs["timbre"] = timbre[0]
        (decoded,) = decoder.run(None, inputs)
        np.testing.assert_allclose(decoded[0, :samples], codec.decode(codes), atol=1e-3)
