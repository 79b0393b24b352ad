import { Button, FileButton, Select } from "@mantine/core";
import { CalendarRange, Upload } from "lucide-react";
import type { Api } from "../api/client";
import { useUpload } from "../api/useUpload";
import { usePlan, usePlans } from "../plan/usePlans";
import { useProject } from "../project/context";
import { ScreenLink } from "../project/ScreenLink";
import { toSelectOptions } from "../project/selectOptions";
import { EmptyState } from "../ui/EmptyState";
import { Notice } from "../ui/Notice";
import { QueryBoundary } from "../ui/QueryBoundary";
import { Screen } from "../ui/Screen";
import { useSelectedItem } from "../ui/useSearchParameter";
import { RecipeEditor } from "./RecipeEditor";

export default function RecipeScreen() {
  const { project } = useProject();
  const plans = usePlans();
  const [selectedItem, selectItem] = useSelectedItem("plan", plans.data ?? []);
  const upload = useUpload((files, sendFiles) =>
    sendFiles<Api["ImportedPlan"]>(`/api/projects/${project.id}/plans/import`, files),
  );
  const ignoredEntries =
    upload.data && upload.data.plan.id === selectedItem?.id ? upload.data.not_honoured : [];
  const actions = (
    <>
      {selectedItem && (
        <Select
          aria-label="Shown plan"
          w={250}
          data={toSelectOptions(plans.data ?? [])}
          value={selectedItem.id}
          onChange={selectItem}
        />
      )}
      <FileButton
        key={upload.submittedAt} // Remounting lets the user select the same file again.
        inputProps={{ "aria-label": "Recipe to import" }}
        onChange={(file) =>
          file && upload.mutate([file], { onSuccess: ({ plan }) => selectItem(plan.id) })
        }
      >
        {(props) => (
          <Button
            {...props}
            variant="default"
            leftSection={<Upload size={16} />}
            loading={upload.isPending}
          >
            Import
          </Button>
        )}
      </FileButton>
    </>
  );
  return (
    <Screen
      title="Recipe"
      description="Fine-tune with the plan in your own training code, and keep quality at higher sparsity."
      actions={actions}
    >
      {upload.error && <Notice kind="error">{upload.error.message}</Notice>}
      {ignoredEntries.length > 0 && (
        <Notice kind="warning" title="Not imported from the imported recipe">
          {ignoredEntries.join("\n")}
        </Notice>
      )}
      <QueryBoundary query={plans}>
        {() =>
          selectedItem ? (
            <Recipe key={selectedItem.id} version={selectedItem} />
          ) : (
            <EmptyState
              icon={CalendarRange}
              title="No recipe yet"
              actions={<ScreenLink to="plan">Make a plan</ScreenLink>}
            >
              A recipe is a plan with a training schedule. Choose a goal on the Plan screen and
              press “Make a recipe”, or import a SparseML recipe.
            </EmptyState>
          )
        }
      </QueryBoundary>
    </Screen>
  );
}

function Recipe({ version }: { version: Api["SavedPlan"] }) {
  return (
    <QueryBoundary query={usePlan(version)}>
      {(saved) => <RecipeEditor saved={saved} />}
    </QueryBoundary>
  );
}
