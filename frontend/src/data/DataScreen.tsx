import { Button } from "@mantine/core";
import { Plus } from "lucide-react";
import { useItemDetail } from "../api/items";
import { Term } from "../glossary/Term";
import { useItems } from "../project/context";
import { ItemPicker } from "../project/ItemPicker";
import { ItemResult } from "../project/ItemResult";
import { ScreenLink } from "../project/ScreenLink";
import { Panel } from "../ui/Panel";
import { QueryBoundary } from "../ui/QueryBoundary";
import { Screen } from "../ui/Screen";
import { useSearchParameter, useSelectedItem } from "../ui/useSearchParameter";
import { DatasetUpload } from "./DatasetUpload";
import { DatasetView } from "./DatasetView";
import { SettingsForm } from "./SettingsForm";

const NEW_DATASET_ID = "new";

export default function DataScreen() {
  const { items, query } = useItems("dataset");
  const [requestedId] = useSearchParameter("dataset");
  const [currentDataset, selectItem] = useSelectedItem("dataset", items);
  const selectedItem = requestedId === NEW_DATASET_ID ? undefined : currentDataset;
  const summary = useItemDetail("dataset", selectedItem).data?.summary;
  const actions = selectedItem ? (
    <>
      <ItemPicker
        kind="dataset"
        items={items}
        selectedItem={selectedItem}
        selectItem={selectItem}
      />
      <Button
        variant="default"
        leftSection={<Plus size={16} />}
        onClick={() => selectItem(NEW_DATASET_ID)}
      >
        Add samples
      </Button>
      {summary && !summary.problem && <ScreenLink to="optimize">Make it faster</ScreenLink>}
    </>
  ) : (
    currentDataset && (
      <Button variant="default" onClick={() => selectItem(null)}>
        Back
      </Button>
    )
  );
  return (
    <Screen
      title="Data"
      description="A few hundred real inputs, for calibration and for measuring quality."
      actions={actions}
    >
      <QueryBoundary query={query}>
        {() =>
          selectedItem ? (
            <>
              <ItemResult kind="dataset" item={selectedItem}>
                {({ summary }) =>
                  summary && <DatasetView dataset={selectedItem} summary={summary} />
                }
              </ItemResult>
              {(summary || ["failed", "cancelled"].includes(selectedItem.job.state)) && (
                <Panel
                  title={
                    <>
                      <Term name="Preprocessing" /> and task
                    </>
                  }
                  hint="After a change, the same files are validated and scored again."
                >
                  <SettingsForm
                    key={selectedItem.job.id}
                    dataset={selectedItem}
                    summary={summary ?? undefined}
                  />
                </Panel>
              )}
            </>
          ) : (
            <DatasetUpload onDone={({ id }) => selectItem(id)} />
          )
        }
      </QueryBoundary>
    </Screen>
  );
}
