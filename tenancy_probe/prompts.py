"""Prompts that nobody has sent before, and what counts as finding one in the cache."""

import secrets

# Common enough to be one token each in most vocabularies. Only "at least one" is relied on.
_VOCABULARY = """
    air area art back bank bed bird boat body book box boy car case cat child city class cloud cost day dog
    door dream earth end eye face fact farm field fire fish floor food foot force form game girl glass gold
    group hand head heart hill home horse hour house ice idea job key kind king lake land law level life light
    line list man map mind money month moon music name night note number oil page paper park part party place
    plan plant point power price rain river road rock room rule school sea ship side sign sky snow song sound
    space star state stone story street sun table team time town tree voice wall water way week wind wood word
    work world year yard zone
"""
WORDS = tuple(_VOCABULARY.split())

# Two random prompts start with this many words in common about once in 2**54 times.
BEYOND_CHANCE = 8
# Hybrid models have blocks of 528 tokens or more; a prompt sized for those also suits smaller blocks.
ASSUMED_BLOCK_SIZE = 528
# Four of the 256-token chunks that LMCache stores. A cache outside the engine holds nothing of a shorter prompt.
LONG_WORDS = 1064
# A hit saves time in proportion to its length, and must stand out from the noise.
TIMED_WORDS = 512
ENDING_WORDS = 4
# Context left free for the chat template, the ending and the one output token.
TEMPLATE_ALLOWANCE = 96


def prompt_words(block_size: int | None, max_model_len: int | None, *, at_least: int = 0) -> int | None:
    """A little over two blocks, or what the context holds. None if no prompt that fits could show a hit."""
    if block_size is not None and block_size < 1:
        raise ValueError(f"The block size must be 1 or more, or None if it is unknown; got {block_size}.")
    words = max(2 * (block_size or ASSUMED_BLOCK_SIZE) + BEYOND_CHANCE, at_least)
    if max_model_len is not None:
        words = min(words, max_model_len - TEMPLATE_ALLOWANCE)
    return words if words >= (block_size or 1) + BEYOND_CHANCE else None


def fresh_prompt(words: int) -> str:
    return " ".join(WORDS[byte % len(WORDS)] for byte in secrets.token_bytes(words))


def with_new_ending(prompt: str) -> str:
    """The same prefix in a request that is not the same, so that no gateway answers it from a response cache."""
    return f"{prompt} {fresh_prompt(ENDING_WORDS)}"


def reaches_random_words(cached_tokens: int, prompt_tokens: int, words: int) -> bool:
    """Whether the cached part of a request runs past the chat template, well into its random words.

    The template starts every chat, so a caller finds it in its own cache and that is no leak. Each word is at
    least one token, which leaves at most `prompt_tokens - words` for the template.
    """
    return cached_tokens >= max(prompt_tokens - words, 0) + BEYOND_CHANCE
