"""What the page's buttons do. Each request names what was shown, and can change nothing else."""

from __future__ import annotations

import logging
from asyncio import to_thread
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from http import HTTPStatus

from pydantic import ValidationError

from .. import (
    StaleAnswerError,
    StaleCheckpointError,
    StorageError,
    Survey,
    UsageError,
    ValidatedSaverError,
)
from ..views.app import App
from ..views.formatting import describe_error
from ..views.remedies import in_page_words
from ..views.resuming import ResumeCall
from .diffs import cause_id
from .editing import PausedState
from .forms import Filled, FormError, form_for
from .jobs import Job, Page
from .pages import PAGE_SIZE, Pages, Query, required

_UNFINISHED = ("paused", "failed", "abandoned", "running")

logger = logging.getLogger(__name__)


class Actions:
    """The work of each button, as a `Job` that ends with a page."""

    def __init__(self, app: App, pages: Pages) -> None:
        self._app = app
        self._saver = app.saver
        self._pages = pages

    async def answer(self, job: Job, query: Query, filled: Filled) -> Page:
        """Apply the filled form as the answer to the question that the address names."""
        thread_id = required(query, "thread")
        question = await to_thread(self._app.question, thread_id, required(query, "id"))
        if question is None:
            return await to_thread(self._pages.closed_question, query, was_answered=True)

        try:
            value = form_for(question).read(filled)
            resume = await to_thread(ResumeCall.answering, self._app, thread_id, question.id, value)
            await resume.arun(job.node_finished)
        except StaleAnswerError:
            return await to_thread(self._pages.closed_question, query, was_answered=True)
        except Exception as error:
            return await to_thread(self._after_failed_answer, error, query, filled)
        return await self._outcome("Your answer was applied", thread_id)

    def _after_failed_answer(self, error: Exception, query: Query, filled: Filled) -> Page:
        """Tell a refused answer from one that was taken before the run failed."""
        thread_id = query["thread"]
        if not isinstance(error, ValidatedSaverError) and self._has_taken(thread_id, query["id"]):
            logger.error("The run failed after an answer.", exc_info=error)
            page = self._outcome_now("Your answer was taken, and then the run failed", thread_id)
            return page._replace(status=HTTPStatus.INTERNAL_SERVER_ERROR)
        if isinstance(error, StaleCheckpointError):
            problem = "Your answer was not applied, because the thread is stale."
            return self._pages.question(query, filled, problem)._replace(status=HTTPStatus.CONFLICT)
        # LangGraph leaves a question open if the answer does not fit its schema.
        if isinstance(error, FormError | ValidationError):
            return self._pages.question(query, filled, _complaint(error))
        raise error

    def _has_taken(self, thread_id: str, question_id: str) -> bool:
        if self._app.question(thread_id, question_id) is not None:
            return False
        return any(answer.id == question_id for answer in self._saver.answers(thread_id))

    async def retry(self, job: Job, query: Query, filled: Filled) -> Page:
        """Go on with a thread that has failed or was abandoned."""
        thread_id = required(query, "thread")
        thread = await self._saver.athread(thread_id)
        if thread.cursor != required(query, "at"):
            raise UsageError("The thread has moved on since it was shown. Look at it again.")
        resume = await to_thread(ResumeCall.retrying, self._app, thread_id)
        await resume.arun(job.node_finished)
        return await self._outcome("The thread went on", thread_id)

    async def correct(self, job: Job, query: Query, filled: Filled) -> Page:
        """Replace one key of the state at a breakpoint."""
        return await to_thread(self._correct, query, filled)

    def _correct(self, query: Query, filled: Filled) -> Page:
        thread_id = required(query, "thread")
        self._app.require_own(thread_id)
        question = self._app.question(thread_id, required(query, "id"))
        paused = None
        if question is not None and question.is_breakpoint:
            paused = PausedState.at(self._app, question)
        if paused is None or paused.checkpoint_id != required(query, "checkpoint"):
            return self._pages.closed_question(query, was_answered=True)
        try:
            paused.correct(required(query, "key"), filled)
        except UsageError as error:
            return self._pages.question(query, filled, str(error))
        now_open = self._saver.questions(thread_id, limit=PAGE_SIZE)
        if len(now_open) == 1:
            return self._pages.question({**query, "id": now_open[0].id, "corrected": ""})
        return self._outcome_now("The state was corrected", thread_id)

    async def check(self, job: Job, query: Query, filled: Filled) -> Page:
        """Find the stale threads, and plan a repair for the first of each cause."""
        survey = await self._survey(job)
        causes = survey.causes[:PAGE_SIZE]
        diagnoses = []
        for cause in causes:
            first = await to_thread(self._app.diagnosis, cause.thread_ids[0])
            diagnoses.append(replace(first, report=cause.report))
        return Page(
            "stale", {"survey": survey, "causes": list(zip(causes, diagnoses, strict=True))}
        )

    async def repair(self, job: Job, query: Query, filled: Filled) -> Page:
        """Redo what changed, in one thread or in all those of a cause."""
        allow = [node for name, node in filled.items() if name.startswith("allow")]
        return await self._for_each_stale(
            job, query, "repaired", partial(self._app.arepair, allow=allow)
        )

    async def accept(self, job: Job, query: Query, filled: Filled) -> Page:
        """Keep the results of one thread, or of all those of a cause."""
        reason = filled.get("reason", "").strip()
        if not reason:
            raise FormError("Say why the results still hold. The reason is kept with the thread.")

        async def accept(thread_id: str) -> None:
            await to_thread(self._app.accept, thread_id, reason)

        return await self._for_each_stale(job, query, "accepted", accept)

    async def _survey(self, job: Job) -> Survey:
        app = self._app
        job.step = "Checking the unfinished threads."
        job.total = await self._saver.acount_threads(_UNFINISHED)
        return await to_thread(
            self._saver.check_all,
            app.graph,
            context=app.context,
            configurable=app.configurable,
            on_progress=job.advance,
        )

    async def _for_each_stale(
        self, job: Job, query: Query, verb: str, settle: Callable[[str], Awaitable[object]]
    ) -> Page:
        """Settle the named thread, or all that are stale for the named cause."""
        cause = required(query, "cause")

        async def settle_if_as_shown(thread_id: str) -> None:
            await to_thread(self._app.require_own, thread_id)
            if cause_id(await to_thread(self._app.check, thread_id)) != cause:
                raise UsageError(
                    "The thread is no longer stale in the way that was shown, so it was left "
                    "alone. Look at it again."
                )
            await settle(thread_id)

        if "thread" in query:
            await settle_if_as_shown(query["thread"])
            return await self._outcome(f"The thread was {verb}", query["thread"])
        thread_ids = await self._threads_of(job, cause)
        job.step, job.done, job.total = "", 0, len(thread_ids)
        job.can_stop = True
        failures = {}
        for thread_id in thread_ids:
            if job.is_stopping:
                break
            try:
                await settle_if_as_shown(thread_id)
            except StorageError:
                raise
            except ValidatedSaverError as error:
                failures[thread_id] = in_page_words(str(error))
            except Exception as error:  # One thread's trouble does not hold up the others.
                failures[thread_id] = describe_error(error)
            job.advance()
        values = {
            "verb": verb,
            "count": job.done - len(failures),
            "failures": failures,
            "not_reached": len(thread_ids) - job.done,
        }
        return Page("settled", values)

    async def _threads_of(self, job: Job, cause: str) -> Sequence[str]:
        for found in (await self._survey(job)).causes:
            if cause_id(found.report) == cause:
                return found.thread_ids
        return ()

    async def _outcome(self, title: str, thread_id: str) -> Page:
        return await to_thread(self._outcome_now, title, thread_id)

    def _outcome_now(self, title: str, thread_id: str) -> Page:
        values = {
            "title": title,
            "thread": self._saver.thread(thread_id),
            "questions": self._saver.questions(thread_id, limit=PAGE_SIZE),
        }
        return Page("outcome", values)


def _complaint(error: FormError | ValidationError) -> str:
    if isinstance(error, FormError):
        return str(error)
    problems = [f"{'.'.join(map(str, one['loc']))}: {one['msg']}." for one in error.errors()]
    return " ".join(problem.removeprefix(": ") for problem in problems)
