"""What a sentence calls the subjects of a language model's audit, and the blind attacks."""

VIEWS = {"answers": "answers", "whole": "whole records"}
# By the prefix that a reading puts before its view's name.
_READINGS = {
    "": "{}",
    "ended_": "{} with their end token",
    "tail_": "{}, keeping the end of long ones",
    "uncut_": "uncut {}",
    "restored_": "restored {}",
    "restored_tail_": "restored {}, keeping the end of long ones",
    "restored_uncut_": "restored, uncut {}",
}
SUBJECTS = {prefix + view: title.format(noun) for prefix, title in _READINGS.items() for view, noun in VIEWS.items()}

BLIND_ATTACKS = {"words": "their words", "length": "their length", "base_loss": "the base's loss"}
