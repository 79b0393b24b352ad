import { Button } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { Zap } from "lucide-react";
import { useLocation } from "wouter";
import { type Api, client, isClientError, unwrapResponse } from "../api/client";
import { getProjectParams } from "../api/items";
import { PATTERN_LABELS } from "../profiles/useProfiles";
import { useItems, useProject } from "../project/context";
import { ScreenLink, useScreenUrl } from "../project/ScreenLink";
import { ActionButton } from "../ui/ActionButton";
import { openDialog } from "../ui/FormDialog";
import { NameForm } from "../ui/NameForm";
import { setSearchParameters } from "../ui/useSearchParameter";
import { describeGoal, isSameGoal } from "./goals";
import type { PlanDraft, ProfilePair } from "./usePlanDraft";
import { getPlanParams } from "./usePlans";
import { useTestDataset } from "./useTestDataset";

interface Props {
  draft: PlanDraft;
  profiles: ProfilePair;
  /** The open version. `siblingVersions` are all versions that use the same profiles. */
  version: Api["SavedPlan"] | undefined;
  siblingVersions: readonly Api["SavedPlan"][];
}

/** Save, apply or export the plan. Each saves it as a version, unless an identical one exists. */
export function PlanActions({ draft, profiles, version, siblingVersions }: Props) {
  const [evaluationDatasetId] = useTestDataset(version);
  const { project } = useProject();
  const hasSamples = useItems("dataset").ready.length > 0;
  const { pattern } = profiles.loss;
  const methods = [
    pattern !== "unstructured" && PATTERN_LABELS[pattern].toLowerCase(),
    profiles.lossItem.int8 && "int8",
  ];
  const defaultName = [describeGoal(draft.goal), ...methods].filter(Boolean).join(", ");
  const matchingVersion = [version, ...siblingVersions].find(
    (candidate) =>
      candidate?.eval_dataset_id === evaluationDatasetId && isSameGoal(candidate.goal, draft.goal),
  );
  const disabled = isClientError(draft.error);

  function saveVersion(name = defaultName, notes = "") {
    const body = { ...draft.request, name, notes, eval_dataset_id: evaluationDatasetId };
    return unwrapResponse(
      client.POST("/api/projects/{project_id}/plans", { ...getProjectParams(project.id), body }),
    );
  }

  /** The edits were saved as a new version, so the version that they started from is unmodified. */
  const discardDraft = () => version && draft.discard();

  function openSaveDialog() {
    const onDone = ({ id }: Api["SavedPlan"]) => {
      discardDraft();
      setSearchParameters({ plan: id });
    };
    const details = { label: "Notes", text: "" };
    openDialog(
      "Save as a version",
      <NameForm name={defaultName} details={details} save={saveVersion} onDone={onDone} />,
    );
  }

  const [, navigate] = useLocation();
  const getScreenUrl = useScreenUrl();
  const saveAndContinue = useMutation({
    async mutationFn(screen: "recipe" | "results") {
      const { id: plan } = matchingVersion ?? (await saveVersion());
      if (screen === "recipe") return getScreenUrl(screen, { plan });

      const model = await unwrapResponse(
        client.POST("/api/plans/{plan_id}/apply", getPlanParams(plan)),
      );
      return getScreenUrl(screen, { plan, model: model.id });
    },
  });
  function onSuccess(href: string) {
    discardDraft();
    navigate(href);
  }
  const getButtonProps = (screen: "recipe" | "results") => ({
    disabled,
    loading: saveAndContinue.isPending && saveAndContinue.variables === screen,
    onClick: () => saveAndContinue.mutate(screen, { onSuccess }),
  });

  return (
    <>
      {draft.isModified && (
        <Button variant="subtle" color="gray" onClick={draft.discard}>
          Discard changes
        </Button>
      )}
      <ActionButton variant="default" disabled={disabled} onClick={openSaveDialog}>
        Save version
      </ActionButton>
      {pattern !== "structured" && (
        <ActionButton variant="default" {...getButtonProps("recipe")}>
          Make a recipe
        </ActionButton>
      )}
      {hasSamples ? (
        <ActionButton leftSection={<Zap size={16} />} {...getButtonProps("results")}>
          Apply
        </ActionButton>
      ) : (
        <ScreenLink to="data">Add samples to apply</ScreenLink>
      )}
    </>
  );
}
