"""No defence: the course's own loss."""

from dataclasses import dataclass

from jaxpriv.training.method import Course, Descent


@dataclass(frozen=True)
class Settings:
    pass


def method(settings: Settings, course: Course) -> Descent:
    return Descent(course, lambda outputs, labels, step: course.loss(outputs, labels))
