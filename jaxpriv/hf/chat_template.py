"""A chat template, from any of the files in which transformers keeps one."""

from pathlib import Path

from jaxpriv.data.bounds import bounded_json
from jaxpriv.errors import located, require
from jaxpriv.storage import PathLike, as_path, read_text

_FILES = ("chat_template.jinja", "chat_template.json", "tokenizer_config.json")


def read_template(path: PathLike) -> str:
    template = _template_in(path)
    require(template and "{" in template, f"{path}: it holds no chat template. Give a Jinja file.")
    return str(template)


def stored_template(folder: Path) -> str | None:
    found = (_template_in(folder / name) for name in _FILES if (folder / name).exists())
    return next(filter(None, found), None)


def _template_in(path: PathLike) -> str | None:
    with located(path):
        # As Jinja itself treats line ends.
        text = read_text(as_path(path)).replace("\r\n", "\n")
        if Path(path).suffix.lower() != ".json":
            return text
        content = bounded_json(text)
    template = content.get("chat_template") if isinstance(content, dict) else None
    if isinstance(template, list):
        named = {str(each.get("name")): each.get("template") for each in template if isinstance(each, dict)}
        template = named.get("default")
    return template if isinstance(template, str) else None
