"""Autoregressive text generation, with the model's key-value cache if it has one."""

import math
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import softmax

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.evaluation.codec import TaskCodec
from billhook.evaluation.divergences import convert_to_logits
from billhook.graph.inputs import Feed
from billhook.graph.ort_session import Run
from billhook.samples.inputs import CACHE_SWITCH
from billhook.samples.model_metadata import read_optional_config
from billhook.samples.reader_context import ReaderContext
from billhook.samples.text_encoder import get_input_role
from billhook.samples.tokenizer import load_tokenizer

MAX_NEW_TOKENS = 32_768


@dataclass(frozen=True)
class GenerationOptions:
    """Decoding is greedy unless `do_sample`. `top_k` of 0 and `top_p` of 1 keep all tokens."""

    max_new_tokens: int = 64
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    seed: int | None = None

    def __post_init__(self) -> None:
        for name, is_valid, expected in (
            ("max_new_tokens", 0 < self.max_new_tokens <= MAX_NEW_TOKENS, f"1 to {MAX_NEW_TOKENS}"),
            ("temperature", self.temperature >= 1e-3, "0.001 or more"),
            ("top_k", self.top_k >= 0, "0 or more"),
            ("top_p", 0 < self.top_p <= 1, "in (0, 1]"),
            ("seed", (self.seed or 0) >= 0, "0 or more"),
        ):
            if not is_valid:
                raise UserError(f"{name} must be {expected}, got {getattr(self, name)}.")


@dataclass(frozen=True)
class GeneratedText:
    """A prompt's continuation. It ended at an end-of-sequence token ("stop") or at a limit."""

    text: str
    finished_reason: Literal["stop", "length"]


@dataclass(frozen=True)
class GenerationOutput:
    """Each prompt's continuation."""

    generations: list[GeneratedText]


class TextGenerator:
    """Generates text with a causal language model whose sequence axis is dynamic."""

    def __init__(self, codec: TaskCodec, context: ReaderContext) -> None:
        self._codec = codec
        self._roles = {spec.name: get_input_role(spec) for spec in context.specs}
        self._tokenizer, _ = load_tokenizer(context.settings.tokenizer, context.entries)
        config = read_optional_config(context.entries, "config.json")
        self._stop_tokens = set(np.ravel(config.get("eos_token_id", [])).tolist())
        self._max_length = config.get(
            "max_position_embeddings", config.get("n_positions", math.inf)
        )
        self._cache_outputs = {}
        for spec in context.specs:
            if self._roles[spec.name] == "ids" and spec.shape and all(spec.shape):
                raise UserError(f"Generation needs a dynamic sequence axis, got {spec.describe()}.")
            if spec.is_cache and spec.name != CACHE_SWITCH:
                output = re.sub(r"^past(_key_values)?", "present", spec.name)
                if output not in codec.output_names:
                    raise UserError(f"The cache input {spec.name} has no output named {output}.")
                self._cache_outputs[spec.name] = output

    def generate(self, run: Run, prompt: str, options: GenerationOptions) -> GeneratedText:
        """Return the continuation of `prompt` by the model `run`."""
        [batch] = self._codec.encode([prompt], 1)
        feed, metric = batch.inputs, self._codec.task.metric
        prompt_tokens = np.asarray(batch.contexts[0].token_ids).tolist()
        tokens, generator = list(prompt_tokens), np.random.default_rng(options.seed)
        limit = min(len(tokens) + options.max_new_tokens, self._max_length)
        reason: Literal["stop", "length"] = "length"
        while len(tokens) < limit:
            outputs = dict(zip(self._codec.output_names, run(feed), strict=True))
            logits = convert_to_logits(metric.metric, outputs[metric.output][0, -1:])[0]
            if (token := _select_token(logits, options, generator)) in self._stop_tokens:
                reason = "stop"
                break
            tokens.append(token)
            feed = self._build_next_feed(feed, outputs, tokens)
        # Decoding the new tokens alone would drop the space that SentencePiece puts before them.
        text = self._tokenizer.decode(tokens).removeprefix(self._tokenizer.decode(prompt_tokens))
        return GeneratedText(text, reason)

    def _build_next_feed(self, feed: Feed, outputs: Feed, tokens: list[int]) -> Feed:
        positions = np.arange(len(tokens) - 1 if self._cache_outputs else 0, len(tokens))
        rows = {
            "ids": np.take(tokens, positions),
            "positions": positions,
            "type_ids": np.zeros(len(positions)),
            "attention_mask": np.full(len(tokens), not self._codec.batching.inverts_mask),
        }
        next_feed = {name: outputs[output] for name, output in self._cache_outputs.items()}
        for name, role in self._roles.items():
            if name == CACHE_SWITCH:
                next_feed[name] = np.ones_like(feed[name])
            elif role in rows:
                next_feed[name] = rows[role][None].astype(feed[name].dtype)
        return next_feed


def _select_token(logits: Array, options: GenerationOptions, generator: np.random.Generator) -> int:
    """Return the best token, or sample with top-k and nucleus filtering (Holtzman et al., 2020)."""
    if not options.do_sample:
        return int(logits.argmax())
    candidates = np.argsort(-logits)[: options.top_k or None]
    probabilities = softmax(logits[candidates].astype(np.float64) / options.temperature)
    kept = probabilities[: np.searchsorted(np.cumsum(probabilities), options.top_p) + 1]
    return int(generator.choice(candidates[: len(kept)], p=kept / kept.sum()))
