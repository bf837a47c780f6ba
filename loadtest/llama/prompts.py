"""Seeded traffic: three system prompts among unrelated ones. Only their lengths matter.

A prompt is a system message and a question.
"""

import random

_VOCABULARY = """
account answer bank book bridge camera city cloud coffee doctor engine family field garden glass
history horse house island kitchen language letter market money morning mountain music night ocean
office paper picture question river road school season station story summer table teacher ticket
train village water weather window winter world
"""
_WORDS = _VOCABULARY.split()
_PREFIX_WORDS, _QUESTION_WORDS, _UNRELATED_WORDS = 253, 4, 8
UNRELATED_PER_PINNED = 7


class Prompts:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self.pins = [self._words(_PREFIX_WORDS) for _ in range(3)]

    def pinned(self):
        """A new question after each system prompt."""
        return [(pin, self._words(_QUESTION_WORDS)) for pin in self.pins]

    def unrelated(self, count):
        """Makes calls that share no start, as they would with the template's own system prompt."""
        return [(self._words(_UNRELATED_WORDS), self._words(_QUESTION_WORDS)) for _ in range(count)]

    def mixed(self, uses):
        """Each system prompt so many times, in a random order among unrelated ones."""
        prompts = [prompt for _ in range(uses) for prompt in self.pinned()]
        prompts += self.unrelated(UNRELATED_PER_PINNED * len(prompts))
        self._random.shuffle(prompts)
        return prompts

    def _words(self, count):
        return " ".join(self._random.choices(_WORDS, k=count))
