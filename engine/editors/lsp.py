"""A language server that completes prose and learns what is saved. See docs/editors.md."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from os.path import realpath
from typing import Any, BinaryIO, TypeVar
from urllib.parse import unquote, urlsplit

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from foreword import __version__
from foreword.engine.editors import completion
from foreword.engine.editors.document import Document
from foreword.engine.editors.saved_table import SavedTable
from foreword.engine.editors.saving import learn_saved
from foreword.engine.suggest import words
from foreword.engine.suggest.predictor import Predictor
from foreword.engine.suggest.secret_labels import is_secret_file
from foreword.protocol.errors import ForewordError

Result = TypeVar("Result")

SUGGESTIONS = 5
_COMMANDS = {
    "forget": ("Forget “{}”", "Forgot “{}”"),
    "block": ("Block “{}”: never suggest it", "Blocked “{}”"),
    "unblock": ("Unblock “{}”", "Unblocked “{}”"),
}
"""For each method of `Predictor` that is a command, its code action's title and its message."""


class ProseServer:
    """Keeps the open documents, and calls the `Predictor` off the thread that reads messages.

    One thread suggests. Another changes the profile, in the order in which that was asked for.
    """

    def __init__(self, open_predictor: Callable[[], Predictor], table: SavedTable) -> None:
        self._open_predictor, self._table = open_predictor, table
        self._predictor: Predictor | None = None
        self._opening = threading.Lock()
        self._suggesting, self._changing = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._documents: dict[str, Document] = {}
        self._found: dict[str, str] = {}
        """Each document's text when it was opened, or when a word was last forgotten."""
        self._last_error = ""
        self._was_shut_down = False
        self._server = LanguageServer("foreword", __version__)
        self._register()

    def _register(self) -> None:
        feature = self._server.feature
        syncing: dict[str, Callable[[Any], None]] = {
            types.TEXT_DOCUMENT_DID_OPEN: self._opened,
            types.TEXT_DOCUMENT_DID_CHANGE: self._changed,
            types.TEXT_DOCUMENT_DID_CLOSE: self._closed,
        }
        # pygls sets attributes on a handler, which a partial allows and a method does not.
        for method, handler in syncing.items():
            del self._server.protocol.fm.builtin_features[method]  # `Document` does this job.
            feature(method)(partial(handler))
        feature(types.INITIALIZED)(partial(self._initialized))
        feature(types.SHUTDOWN)(partial(self._shut_down))
        feature(types.TEXT_DOCUMENT_DID_SAVE)(partial(self._saved))
        feature(types.TEXT_DOCUMENT_CODE_ACTION)(partial(self._code_actions))
        triggers = types.CompletionOptions(trigger_characters=[" "])
        feature(types.TEXT_DOCUMENT_COMPLETION, triggers)(partial(self._complete))
        for name in _COMMANDS:
            self._server.command(f"foreword.{name}")(self._command(name))

    def serve(self, requests: BinaryIO, replies: BinaryIO) -> int:
        """Serve until the editor leaves, finish learning, and return the exit status."""
        self._server.start_io(requests, replies)
        self._suggesting.shutdown(cancel_futures=True)
        self._changing.shutdown()
        with suppress(OSError):
            replies.close()
        if self._predictor:
            self._predictor.close()
        return 0 if self._was_shut_down else 1

    def _call(self, job: Callable[[Predictor], Result]) -> Result:
        with self._opening:
            self._predictor = self._predictor or self._open_predictor()
        return job(self._predictor)

    def _change(
        self, job: Callable[[Predictor], object], failure: str, success: str = ""
    ) -> asyncio.Future[object]:
        """Queue a job that runs even if the editor leaves. Return a future for its end."""

        def report(done: asyncio.Future[object]) -> None:
            if error := done.exception():
                self._show(f"{failure}: {_cause(error)}", types.MessageType.Error)
            elif success:
                erased = done.result()
                listed = (
                    f": erased {', '.join(erased)}" if isinstance(erased, list) and erased else ""
                )
                self._show(success + listed, types.MessageType.Info)

        future = asyncio.wrap_future(self._changing.submit(self._call, job))
        future.add_done_callback(report)
        return future

    def _show(self, message: str, kind: types.MessageType) -> None:
        with suppress(BrokenPipeError):
            self._server.window_show_message(types.ShowMessageParams(kind, f"Foreword: {message}"))

    def _initialized(self, _: types.InitializedParams) -> None:
        self._change(lambda predictor: predictor.suggest(""), "cannot start")

    def _shut_down(self, _: None) -> None:
        self._changing.shutdown()  # An editor may kill the server once it has the reply.
        self._was_shut_down = True

    def _opened(self, params: types.DidOpenTextDocumentParams) -> None:
        uri = params.text_document.uri
        encoding = self._server.workspace.position_encoding or "utf-16"
        self._documents[uri] = Document(params.text_document.text, encoding)
        self._found[uri] = self._documents[uri].text()

    def _changed(self, params: types.DidChangeTextDocumentParams) -> None:
        if document := self._documents.get(params.text_document.uri):
            for change in params.content_changes:
                document.apply(change)

    def _closed(self, params: types.DidCloseTextDocumentParams) -> None:
        self._documents.pop(params.text_document.uri, None)
        self._found.pop(params.text_document.uri, None)

    def _saved(self, params: types.DidSaveTextDocumentParams) -> None:
        uri = params.text_document.uri
        if (document := self._documents.get(uri)) and not _holds_secrets(uri):
            text, found = document.text(), self._found[uri]
            job = partial(learn_saved, table=self._table, uri=unquote(uri), text=text, found=found)
            self._change(job, "cannot learn the saved text")

    async def _complete(self, params: types.CompletionParams) -> types.CompletionList:
        """Suggest words. The list is incomplete, so that the editor asks again at the next key."""
        if not (document := self._documents.get(params.text_document.uri)):
            return types.CompletionList(is_incomplete=True, items=[])
        document = document.copy()
        row, column = document.locate(params.position)
        before = document.text_before(row, column)
        asked = self._suggesting.submit(self._call, lambda p: p.suggest(before, SUGGESTIONS))
        try:
            found = await asyncio.wrap_future(asked)
            self._last_error = ""
        except Exception as error:
            found = []
            if _cause(error) != self._last_error:  # Or it is shown at every key.
                self._last_error = _cause(error)
                self._show(f"cannot suggest: {self._last_error}", types.MessageType.Error)
        items = completion.items(document, row, column, found)
        return types.CompletionList(is_incomplete=True, items=items)

    def _code_actions(self, params: types.CodeActionParams) -> list[types.Command]:
        document = self._documents.get(params.text_document.uri)
        if not document or params.context.only:  # Editors run some kinds unasked, on saving.
            return []
        if not (word := _word_at(document, params.range)):
            return []
        return [
            types.Command(title=title.format(word), command=f"foreword.{name}", arguments=[word])
            for name, (title, _) in _COMMANDS.items()
        ]

    def _command(self, name: str) -> Callable[..., Awaitable[None]]:
        async def run(*arguments: Any) -> None:
            word = arguments[0] if len(arguments) == 1 else None
            if not isinstance(word, str) or len(word.split()) != 1:
                return self._show(f"foreword.{name} takes one word", types.MessageType.Error)
            if name == "forget":
                self._found = {uri: each.text() for uri, each in self._documents.items()}
            success = _COMMANDS[name][1].format(word)
            done = self._change(lambda p: getattr(p, name)(word), f"cannot {name} that", success)
            await asyncio.wait([done])

        return run


def _holds_secrets(uri: str) -> bool:
    """Return whether a document's path, or its link's target, is that of a file of secrets."""
    path = unquote(urlsplit(uri).path)
    return is_secret_file(path) or (uri.startswith("file:") and is_secret_file(realpath(path)))


def _word_at(document: Document, span: types.Range) -> str:
    """Return the word at the start of a range. In a script without spaces, return the selection."""
    row, start = document.locate(span.start)
    last_row, end = document.locate(span.end)
    line = document.lines[row]
    selected = line[start:end].split() if row == last_row else []
    if len(selected) == 1 and words.is_unspaced(selected[0]):
        return selected[0]
    return line[slice(*completion.word_around(line, start))]


def _cause(error: BaseException) -> str:
    return str(error) if isinstance(error, ForewordError | OSError) else repr(error)
