"""A chat template, from any of the files in which transformers keeps one."""

from pathlib import Path

from jaxpriv.errors import located, require
from jaxpriv.inputs.decoding import read_text
from jaxpriv.inputs.json_values import parse_json
from jaxpriv.language.hf.hub import NAMED_TEMPLATES
from jaxpriv.storage import PathLike, as_path

_FILES = ("chat_template.jinja", "chat_template.json", "tokenizer_config.json")


def read_template(path: PathLike) -> str:
    """The default template of a Jinja or JSON file."""
    template = _templates_in(path).get("default")
    require(template and "{" in template, f"{path}: it holds no chat template. Give a Jinja file.")
    return str(template)


def stored_template(folder: Path) -> str | dict[str, str] | None:
    """One template, or several by name. transformers picks `tool_use` for a chat with tools."""
    by_file = (_templates_in(folder / name) for name in _FILES if (folder / name).exists())
    templates = next(filter(None, by_file), {})
    templates |= {path.stem: read_template(path) for path in sorted(folder.glob(NAMED_TEMPLATES))}
    return templates.get("default") if templates.keys() <= {"default"} else templates


def _templates_in(path: PathLike) -> dict[str, str]:
    """By name, where `default` is that of a template without one."""
    with located(path):
        # As Jinja itself treats line ends.
        text = read_text(as_path(path)).replace("\r\n", "\n")
        if Path(path).suffix.lower() != ".json":
            return {"default": text} if text else {}
        content = parse_json(text)
    stored = content.get("chat_template") if isinstance(content, dict) else None
    named = {"default": stored}
    if isinstance(stored, list):
        named = {str(each.get("name")): each.get("template") for each in stored if isinstance(each, dict)}
    return {name: template for name, template in named.items() if template and isinstance(template, str)}
