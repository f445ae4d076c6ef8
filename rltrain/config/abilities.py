"""What each shipped agent says that it takes, read from its source: importing torch takes seconds."""

import ast
from typing import Any

from rltrain.base.spec import ACTION_KINDS
from rltrain.config.arguments import PACKAGE
from rltrain.config.options import targets

# What an agent may list in `features`, and how a refusal words it.
FEATURES = {
    "vector": "a vector env",
    "teams": "a team or a PettingZoo env",
    "turns": "a team whose members can be inactive",
    "memory": "agent.memory=gru",
    "goals": "buffer=her",
    "demos": "demos=SOURCE",
}


def abilities() -> dict[str, tuple[str, ...]]:
    """The `actions` and the `features` of each agent, by name."""
    files = (PACKAGE / "agents").glob("*.py")
    nodes = [node for file in files for node in ast.parse(file.read_text("utf-8")).body]
    classes = {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}

    def declared(name: str, attribute: str) -> tuple[str, ...]:
        for line in classes[name].body:
            names = [line.target] if isinstance(line, ast.AnnAssign) else getattr(line, "targets", [])
            if attribute in map(ast.unparse, names):
                return value_of(line.value)  # type: ignore[attr-defined]
        parent = next(base for base in map(ast.unparse, classes[name].bases) if base in classes)
        return declared(parent, attribute)

    def value_of(node: Any) -> tuple[str, ...]:
        """A tuple of texts, which may name `ACTION_KINDS` or unpack another agent's."""
        match node:
            case ast.Name(id="ACTION_KINDS"):
                return ACTION_KINDS
            case ast.Attribute(value=ast.Name(id=name), attr=attribute):
                return declared(name, attribute)
            case ast.Starred(value=inner):
                return value_of(inner)
            case ast.Tuple(elts=parts):
                return tuple(text for part in parts for text in value_of(part))
        return (ast.literal_eval(node),)

    names = {agent: target.rpartition(".")[2] for agent, target in targets("agent").items()}
    return {agent: declared(name, "actions") + declared(name, "features") for agent, name in names.items()}
