"""SQL for people to read, with a line for each branch of a CASE and for each part of a sum.

SQLGlot's own pretty printer breaks a line at every parenthesis, so it is only given what fits on one line.
"""

from sqlglot import Dialect, ErrorLevel, exp

from oddsmith.model.export.sql.expressions import Sql

INDENT = "  "


class Layout:
    def __init__(self, dialect: str) -> None:
        self._generator = Dialect.get_or_raise(dialect).generator(unsupported_level=ErrorLevel.RAISE)

    def line(self, node: Sql) -> str:
        return self._generator.generate(node)

    def lines(self, node: Sql, margin: str) -> str:
        """`margin` is a line break and the indent of the line on which the node starts."""
        inner = margin + INDENT
        if not _is_tall(node):
            return self.line(node)
        if isinstance(node, exp.Case):
            lines = [
                f"WHEN {self.line(own.this)} THEN {self.lines(own.args['true'], inner)}" for own in node.args["ifs"]
            ]
            lines += [f"ELSE {self.lines(default, inner)}"] if (default := node.args.get("default")) else []
            return inner.join([f"CASE {self.line(node.this)}" if node.this else "CASE", *lines]) + f"{margin}END"
        if isinstance(node, exp.Paren):
            return f"({inner}{self.lines(node.this, inner)}{margin})"
        if isinstance(node, exp.Cast):
            return f"CAST({inner}{self.lines(node.this, inner)}{margin}AS {self.line(node.to)})"
        sign = " *" if isinstance(node, exp.Mul) else margin + ("+" if isinstance(node, exp.Add) else "-")
        return f"{self.lines(node.this, margin)}{sign} {self.lines(node.expression, margin)}"


def _is_tall(node: Sql | None) -> bool:
    if isinstance(node, exp.Case):
        first, *others = node.args["ifs"]
        return bool(others) or _is_tall(first.args["true"]) or _is_tall(node.args.get("default"))
    if isinstance(node, exp.Add | exp.Sub | exp.Mul | exp.Paren | exp.Cast):
        return _is_tall(node.expression) or _is_tall(node.this)
    return False
