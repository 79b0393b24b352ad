import { useItemDetail } from "../api/items";
import { DatasetUpload } from "../data/DatasetUpload";
import { useItems, useProject } from "../project/context";
import { ItemPicker } from "../project/ItemPicker";
import { Notice } from "../ui/Notice";
import { QueryBoundary } from "../ui/QueryBoundary";
import { Screen } from "../ui/Screen";
import { useSelectedItem } from "../ui/useSearchParameter";
import { OptimizeForm } from "./OptimizeForm";
import { TaskPanel } from "./TaskPanel";

/** The path from a model and samples to a result in one request, without profiles or plans. */
export default function OptimizeScreen() {
  const { model, summary: modelSummary } = useProject();
  const { items, query } = useItems("dataset");
  const [dataset, selectDataset] = useSelectedItem("dataset", items);
  const summary = useItemDetail("dataset", dataset).data?.summary ?? undefined;
  const picker = dataset && items.length > 1 && (
    <ItemPicker kind="dataset" items={items} selectedItem={dataset} selectItem={selectDataset} />
  );
  return (
    <Screen
      title="Optimize"
      description={
        dataset
          ? `Confirm the task of ${model.name}, choose where it will run, and start.`
          : `Add a few hundred real inputs of ${model.name}, for calibration and for measuring quality.`
      }
      actions={picker}
    >
      {modelSummary.dynamic_quantization && (
        <Notice kind="warning">{modelSummary.dynamic_quantization}</Notice>
      )}
      <QueryBoundary query={query}>
        {() =>
          dataset ? (
            <>
              <TaskPanel dataset={dataset} summary={summary} />
              <OptimizeForm dataset={dataset} summary={summary} />
            </>
          ) : (
            <DatasetUpload onDone={({ id }) => selectDataset(id)} />
          )
        }
      </QueryBoundary>
    </Screen>
  );
}
