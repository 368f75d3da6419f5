"""What the agent reports having spent in this attempt."""

from acp import schema

from worker_sdk.acp.peer import dig
from worker_sdk.child import Child


class Meter:
    def __init__(self, child: Child) -> None:
        self._child = child
        self.source = "the agent"
        self.earlier_cost = 0.0  # of a resumed session, which belongs to earlier attempts
        self.session_cost: float | None = None
        self._tokens: tuple[int, int] | None = None
        self._model: str | None = None
        self._reported: object = (None, None)

    def update(self, usage: schema.UsageUpdate) -> None:
        if usage.cost and usage.cost.currency == "USD" and 0 <= usage.cost.amount < 1e12:
            self.session_cost = usage.cost.amount

    def add_turn(self, response: object) -> None:
        total, output = (dig(response, "usage", key) for key in ("totalTokens", "outputTokens"))
        if isinstance(total, int) and isinstance(output, int) and 0 <= output <= total:
            inputs, outputs = self._tokens or (0, 0)
            self._tokens = inputs + total - output, outputs + output
        if models := dig(response, "_meta", "quota", "model_usage"):
            self._model = ", ".join(str(dig(each, "model")) for each in models)[:200]

    async def report(self) -> None:
        """A cost over the cap stops the child."""
        cost = self.session_cost
        if cost is not None and cost >= self.earlier_cost:  # a lower one was counted from nothing again
            cost = round(cost - self.earlier_cost, 9)
        if (cost, self._tokens) != self._reported:
            self._reported = cost, self._tokens
            inputs, outputs = self._tokens or (None, None)
            await self._child.report_usage(
                input_tokens=inputs,
                output_tokens=outputs,
                cost_usd=cost,
                model=self._model,
                source=self.source,
            )
