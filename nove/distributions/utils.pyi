# Written by `python -m tests.make_stubs`.
from nove.distributions.parameters import broadcast_all as broadcast_all
from nove.distributions.parameters import clamp_probs as clamp_probs
from nove.distributions.parameters import lazy_property as lazy_property
from nove.distributions.parameters import logits_to_probs as logits_to_probs
from nove.distributions.parameters import probs_to_logits as probs_to_logits
