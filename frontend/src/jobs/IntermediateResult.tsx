import { useMutation } from "@tanstack/react-query";
import { type Api, client, unwrapResponse } from "../api/client";
import { getEngineLabel } from "../api/system";
import { ROLE_LABELS } from "../results/describeOutcome";
import { ActionButton } from "../ui/ActionButton";
import { Columns } from "../ui/Columns";
import { formatMilliseconds, formatPercent, formatPoints, formatSpeedup } from "../ui/format";
import { Panel } from "../ui/Panel";
import { Stat } from "../ui/Stat";

/** The best model that a running search has found, or its prediction before the first trial. */
export function IntermediateResult({
  jobId,
  result,
}: {
  jobId: string;
  result: Api["IntermediateResult"];
}) {
  const { basis, model, runtime, speedup, latency_ms, drop, sparsity } = result;
  const finish = useMutation({
    mutationFn: () =>
      unwrapResponse(
        client.POST("/api/jobs/{job_id}/finish", { params: { path: { job_id: jobId } } }),
      ),
  });
  const isMeasured = basis === "measured";
  const source = isMeasured ? "Measured" : "Predicted";
  const finishButton = isMeasured && (
    <ActionButton
      size="xs"
      variant="light"
      loading={finish.isPending}
      disabled={finish.isSuccess}
      onClick={() => finish.mutate()}
    >
      {finish.isSuccess ? "Finishing" : "Stop and keep this"}
    </ActionButton>
  );
  return (
    <Panel
      title={isMeasured ? `Best so far: ${ROLE_LABELS[model].toLowerCase()}` : "Expected result"}
      hint={
        isMeasured
          ? "On the validation samples. The final result is measured again on the test samples."
          : "From the profiles, before the first trial."
      }
      actions={finishButton}
    >
      <Columns minWidth={160}>
        <Stat
          label="Speed-up so far"
          source={source}
          value={formatSpeedup(speedup)}
          detail={`${formatMilliseconds(latency_ms)} in ${getEngineLabel(runtime)}`}
        />
        <Stat label="Drop so far" source={source} value={formatPoints(drop)} />
        <Stat label="Sparsity so far" value={formatPercent(sparsity)} />
      </Columns>
    </Panel>
  );
}
