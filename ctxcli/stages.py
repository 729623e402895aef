"""What a stage of your own needs: the base class, the view that it is shown, and the edits that it returns."""

from ctxcli.core.markers import Note
from ctxcli.engine.edits import AddNote, Drop, Edit, Hold, Merge, Report, Shorten
from ctxcli.engine.items import Item, ItemGroup, ItemKind
from ctxcli.engine.stage import Stage, option
from ctxcli.engine.view import View

__all__ = [
    "AddNote",
    "Drop",
    "Edit",
    "Hold",
    "Item",
    "ItemGroup",
    "ItemKind",
    "Merge",
    "Note",
    "Report",
    "Shorten",
    "Stage",
    "View",
    "option",
]
