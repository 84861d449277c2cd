"""Streams audio through a causal codec, and prints its real-time factor and memory as it goes.

python -m benchmarks.cases.codec_streaming kyutai/mimi --minutes 60 --frames 1
"""

import argparse
import time

import numpy as np
import psutil
import torch

import dalsegno
from dalsegno.media.audio.synthetic_speech import Voice, random_vowels, speak

_REPORTS = 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--frames", type=int, default=1, help="in each chunk")
    parser.add_argument("--stages", type=int, default=8)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    codec = dalsegno.load(options.model)
    encoder = codec.stream_encoder(bitrate=codec.bitrate(options.stages))
    decoder = codec.stream_decoder()

    rng, size = np.random.default_rng(0), options.frames * codec.hop
    speech = speak(random_vowels(60, rng), Voice.draw(rng), codec.sample_rate, rng)
    chunks = np.resize(speech, (len(speech) // size + 1, size))
    count = max(round(options.minutes * 60 * codec.sample_rate / size / _REPORTS), 1)
    seconds = count * size / codec.sample_rate
    print(f"Latency {1000 * encoder.latency:g} ms. CPU seconds for each second of audio:")
    print("audio, s  encode  decode  memory, MB")
    for report in range(1, _REPORTS + 1):
        spent = np.zeros(2)
        for number in range(count):
            began = time.process_time()
            tokens = encoder.push(chunks[number % len(chunks)])
            encoded = time.process_time()
            decoder.push(tokens)
            spent += encoded - began, time.process_time() - encoded
        megabytes = psutil.Process().memory_info().rss / 1e6
        encoding, decoding = spent / seconds
        print(f"{report * seconds:8.0f}  {encoding:6.3f}  {decoding:6.3f}  {megabytes:10.0f}")


if __name__ == "__main__":
    main()
