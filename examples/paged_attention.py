"""Decoding with paged attention: several sequences share one key-value cache.

Every sequence reads the pages of a common prompt, and appends to a page of its own. The pages are
passed as a list of views, so sequences run side by side and each one's steps stay in order.
"""

import numpy as np

import tensormap as tm


@tm.task
def append(state: tm.In, slot: tm.Out):
    """Store a token's key and value. A real model would project them."""
    slot[0], slot[1] = state.mean(axis=1), state.max(axis=1)


@tm.task
def attend(pages: tm.In, query: tm.In, result: tm.Out):
    scores = np.concatenate([query @ keys.mT for keys, _ in pages], axis=-1)
    weights = np.exp((scores - scores.max(axis=-1, keepdims=True)) / query.shape[-1] ** 0.5)
    weights /= weights.sum(axis=-1, keepdims=True)
    result[...], start = query, 0
    for _, values in pages:
        result += weights[..., start : start + values.shape[1]] @ values
        start += values.shape[1]
    np.tanh(result, out=result)


def make(sequences=8, steps=32, prompt_pages=4, page=512, heads=8, group=16, width=128):
    """The cache, and each step's queries: `group` of them share a head of the cache."""
    rng = np.random.default_rng(0)
    cache = rng.standard_normal((prompt_pages + sequences, 2, heads, page, width), np.float32)
    states = rng.standard_normal((steps + 1, sequences, heads, group, width), np.float32)
    return cache, states


def run(cache, states):
    sequences = states.shape[1]
    prompt, own_pages = list(cache[:-sequences]), cache[-sequences:]
    for step in range(len(states) - 1):
        for sequence, page in enumerate(own_pages):
            append(states[step, sequence], page[:, :, step])
            pages = [*prompt, page[:, :, : step + 1]]
            attend(pages, states[step, sequence], states[step + 1, sequence])


if __name__ == "__main__":
    cache, states = make()
    with tm.Runtime():
        run(cache, states)
    print(f"norm of the last states: {np.linalg.norm(states[-1]):.1f}")
