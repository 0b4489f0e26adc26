"""YAML as people type it, turned into a plain tree that remembers where each value was written."""

import io
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import Reader
from ruamel.yaml.scanner import Scanner

from nas_altcalc.files.text import UTF8_ONLY, decode_text
from nas_altcalc.messages import InputError
from nas_altcalc.routing.config import plain_word

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES = 50_000  # counted after aliases are expanded

Key = tuple[str | int, ...]

_TYPED = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}  # a date stays text
_NAME_LIKE = re.compile(r"[_xob]|.{100}")  # `2024_01` and `0x1f` stay text too; the schema reads numbers from text
_URL_BODY = re.compile(r"(?<=://)[^`]*")
_ADVICE = {"'\\t'": "Indent with spaces, not tabs.", "'`'": "Remove the backticks."}


def dotted(key: Key) -> str:
    return ".".join(part for part in key if isinstance(part, str))


@dataclass
class Document:
    """A tree of settings, with the location (such as `space.yaml:12`) that each key came from."""

    name: str
    tree: dict[str, Any] = field(default_factory=dict)
    locations: dict[Key, str] = field(default_factory=dict)
    mistakes: list[str] = field(default_factory=list)
    folder: Path = Path()  # in which the files that it names as baselines are looked for

    def complain(self, key: Key, message: str) -> None:
        """Note a mistake and go on, so that all of a file's mistakes are reported together."""
        written = next((key[:n] for n in range(len(key), 0, -1) if key[:n] in self.locations), None)
        location = self.locations[written] if written else self.name
        mistake = f"{location}: {dotted(key)}: {message}" if key else f"{location}: {message}"
        mistake = _URL_BODY.sub("…", mistake)  # a misplaced database URL may hold a password
        if mistake not in self.mistakes:
            self.mistakes.append(mistake)

    def raise_mistakes(self) -> None:
        def line_of(mistake: str) -> int:
            found = re.match(rf"{re.escape(self.name)}:(\d+):", mistake)
            return int(found[1]) if found else 0

        if self.mistakes:
            raise InputError("\n".join(sorted(self.mistakes, key=line_of)))


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES // 1024} KiB. Is it really a YAML file?")
    document = Document(str(path))
    tree = _Reader(document, numbered=True).read(decode_text(content, path, UTF8_ONLY))
    if not isinstance(tree, dict):
        raise InputError(f"{path} holds no settings. Write lines of `key: value`, such as `data: demo`.")
    document.tree = tree
    return document


def mapping_document(settings: Mapping[str, Any], name: str) -> Document:
    """Read settings given from Python, where `{"training.epochs": 3}` is short for the nested form."""
    document = Document(name)

    def plain(value: Any, key: Key) -> Any:
        if len(key) > MAX_DEPTH:
            raise InputError(f"{name}: settings are nested deeper than the limit of {MAX_DEPTH} levels.")
        document.locations[key] = name
        if isinstance(value, Mapping):
            items = {plain_word(str(word)): item for word, item in value.items()}
            return {name: plain(item, (*key, name)) for name, item in items.items()}
        if isinstance(value, list | tuple):
            return [plain(item, (*key, index)) for index, item in enumerate(value)]
        return str(value) if isinstance(value, PathLike) else value

    for written, value in settings.items():
        key = tuple(plain_word(part) for part in str(written).split("."))
        branch = document.tree
        for part in key[:-1]:
            if not isinstance(branch.get(part), dict):
                branch[part] = {}
            branch = branch[part]
        branch[key[-1]] = plain(value, key)
    return document


def parse_assignment(text: str) -> tuple[str, Any]:
    """Read `training.epochs=30` as a key and a YAML value."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {text}: write KEY=VALUE, such as --set training.epochs=30.")
    document = Document(f"--set {key}")
    parsed = _Reader(document, numbered=False).read(value)
    document.raise_mistakes()
    return key, parsed


def to_yaml(tree: Mapping[str, Any]) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = yaml.representer.sort_base_mapping_type_on_output = False
    text = io.StringIO()
    yaml.dump(dict(tree), text)
    # Other programs' YAML 1.1 takes 1e-05 for text, and 1.0e-05 for a number.
    return re.sub(r"(?m)^( *(?:\w+:|-) \d)(e[-+]\d+)$", r"\1.0\2", text.getvalue())


class _Characters(Reader):
    """Takes no-break spaces, as in text copied from a web page, for spaces. Inside a value they stay as they are."""

    def peek(self, index: int = 0) -> str:
        character: str = super().peek(index)
        return " " if character == "\xa0" else character


class _Scanner(Scanner):
    def scan_yaml_directive_value(self, start_mark: Any) -> tuple[int, int]:
        """Read every file by the rules of 1.2, whatever its `%YAML` line says."""
        super().scan_yaml_directive_value(start_mark)
        self.yaml_version = (1, 2)
        return self.yaml_version

    def scan_plain(self) -> Any:
        """Let the colon in `{rates:[0.3]}` end the key, although no space follows it."""
        token, reader = super().scan_plain(), self.reader
        is_tight = token.end_mark.index == reader.index and reader.peek() in "[{"
        if is_tight and self.flow_context[-1:] == ["{"] and re.fullmatch(r"\w+:", token.value):
            token.value = token.value[:-1]
            reader.pointer, reader.index, reader.column = reader.pointer - 1, reader.index - 1, reader.column - 1
        return token


class _Reader:
    """Builds the tree from YAML's nodes, within the limits. It notes each key's line if the text is `numbered`."""

    def __init__(self, document: Document, numbered: bool) -> None:
        self.document = document
        self.numbered = numbered
        self.values_left = MAX_VALUES
        self.yaml = YAML(typ="safe", pure=True)
        self.yaml.Reader, self.yaml.Scanner = _Characters, _Scanner
        self.yaml.max_depth = MAX_DEPTH + 1

    def read(self, text: str) -> Any:
        try:
            root = self.yaml.compose(text)
        except MaxDepthExceededError as error:
            raise self._too_deep(error.problem_mark) from None
        except MarkedYAMLError as error:
            advice = next(
                (advice for sign, advice in _ADVICE.items() if sign in str(error.problem)), "Check the YAML there."
            )
            cause = ", ".join(filter(None, [error.context, error.problem]))
            raise InputError(f"{self._location(error.problem_mark)}: {cause}. {advice}") from error
        except YAMLError as error:
            raise InputError(f"{self.document.name} is not a text file. Give a YAML file.") from error
        return None if root is None else self._convert(root, (), depth=0)

    def _location(self, mark: Any) -> str:
        return f"{self.document.name}:{mark.line + 1}" if self.numbered and mark else self.document.name

    def _too_deep(self, mark: Any) -> InputError:
        return InputError(f"{self._location(mark)}: nested deeper than the limit of {MAX_DEPTH} levels.")

    def _convert(self, node: Node, key: Key, depth: int) -> Any:
        if depth > MAX_DEPTH:  # through aliases
            raise self._too_deep(node.start_mark)
        self.values_left -= 1
        if self.values_left < 0:
            raise InputError(
                f"{self._location(node.start_mark)}: with its aliases expanded, "
                f"the file is over the limit of {MAX_VALUES:,} values."
            )
        if isinstance(node, MappingNode):
            return self._mapping(node, key, depth)
        if isinstance(node, SequenceNode):
            for index, item in enumerate(node.value):
                self.document.locations[(*key, index)] = self._location(item.start_mark)
            return [self._convert(item, (*key, index), depth + 1) for index, item in enumerate(node.value)]
        if node.tag in _TYPED and not _NAME_LIKE.search(node.value):
            with suppress(KeyError, IndexError, ValueError):  # a tag that its value does not fit, as in `!!int many`
                return self.yaml.constructor.construct_object(node)
        return node.value

    def _mapping(self, node: MappingNode, key: Key, depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        first_lines: dict[str, int] = {}
        # What `<<` brings in is read first, and its first source last, because later values win here.
        for name_node, value_node in sorted(node.value, key=lambda pair: pair[0].value != "<<"):
            if not isinstance(name_node, ScalarNode):
                raise InputError(f"{self._location(name_node.start_mark)}: a key must be a word.")
            if name_node.value == "<<":
                sources = value_node.value if isinstance(value_node, SequenceNode) else [value_node]
                for source in reversed(sources):
                    if not isinstance(source, MappingNode):
                        raise InputError(f"{self._location(name_node.start_mark)}: `<<` takes a mapping.")
                    result |= self._convert(source, key, depth + 1)
                continue
            name = plain_word(name_node.value)
            self.document.locations[(*key, name)] = self._location(name_node.start_mark)
            if name in first_lines:
                self.document.complain(
                    (*key, name), f"this key is repeated; it is also on line {first_lines[name]}. Keep one."
                )
            first_lines.setdefault(name, name_node.start_mark.line + 1)
            result[name] = self._convert(value_node, (*key, name), depth + 1)
        return result
