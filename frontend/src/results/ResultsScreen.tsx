import { Zap } from "lucide-react";
import type { Api } from "../api/client";
import { useItems } from "../project/context";
import { ItemPicker } from "../project/ItemPicker";
import { ItemResult } from "../project/ItemResult";
import { ScreenLink } from "../project/ScreenLink";
import { DownloadButton } from "../ui/DownloadButton";
import { EmptyState } from "../ui/EmptyState";
import { formatBytes } from "../ui/format";
import { QueryBoundary } from "../ui/QueryBoundary";
import { Screen } from "../ui/Screen";
import { useSelectedItem } from "../ui/useSearchParameter";
import { ChangesSection } from "./ChangesPanel";
import { DeployPanel } from "./DeployPanel";
import { LeaderboardPanel } from "./LeaderboardPanel";
import { ReportDetails } from "./ReportDetails";
import { ReportMenu } from "./ReportMenu";
import { ReportSummary } from "./ReportSummary";

export default function ResultsScreen() {
  const { items, query } = useItems("model");
  const results = items.filter(
    ({ origin, ready, job }) => origin === "plan" && (ready || !job.dismissed),
  );
  const [model, selectModel] = useSelectedItem("model", results);
  const actions = model && (
    <>
      <ItemPicker kind="model" items={results} selectedItem={model} selectItem={selectModel} />
      {model.ready && (
        <>
          <ReportMenu model={model} />
          <DownloadButton path={`/api/models/${model.id}/download`}>
            Download ({formatBytes(model.size)})
          </DownloadButton>
        </>
      )}
    </>
  );
  return (
    <Screen
      title="Results"
      description="Measured speed and quality, beside the alternatives."
      actions={actions}
    >
      <QueryBoundary query={query}>
        {() =>
          model ? (
            <ResultView key={model.id} model={model} />
          ) : (
            <EmptyState
              icon={Zap}
              title="No result yet"
              actions={<ScreenLink to="optimize">Optimize the model</ScreenLink>}
            >
              Start an optimization, or apply a plan. Billhook then measures the result against the
              original and plain int8.
            </EmptyState>
          )
        }
      </QueryBoundary>
    </Screen>
  );
}

function ResultView({ model }: { model: Api["Model"] }) {
  return (
    <>
      <ItemResult kind="model" item={model}>
        {({ report, has_changes }) =>
          report?.measured && (
            <>
              <ReportSummary model={model} report={report} measured={report.measured} />
              <LeaderboardPanel selectedId={model.id} />
              <DeployPanel model={model} runtime={report.measured.runtime} />
              {has_changes && report.delivered !== "original" && (
                <ChangesSection modelId={model.id} />
              )}
              <ReportDetails report={report} measured={report.measured} />
            </>
          )
        }
      </ItemResult>
      {!model.ready && <LeaderboardPanel selectedId={model.id} />}
    </>
  );
}
