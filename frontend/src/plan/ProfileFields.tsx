import { Button, Select, Stack, Text } from "@mantine/core";
import { Plus } from "lucide-react";
import { memo } from "react";
import type { Api } from "../api/client";
import { getEngineLabel } from "../api/system";
import { useNewProfile } from "../profiles/NewProfile";
import { useProfiles } from "../profiles/useProfiles";
import { useItems } from "../project/context";
import { toSelectOptions } from "../project/selectOptions";
import { formatConditions } from "../ui/format";
import { setSearchParameters } from "../ui/useSearchParameter";
import type { ProfilePair } from "./usePlanDraft";
import { useTestDataset } from "./useTestDataset";

interface Props {
  profiles: ProfilePair;
  version: Api["SavedPlan"] | undefined;
}

/** Selects the plan's profiles, which determine pattern and precision, and the test dataset. */
export const ProfileFields = memo(
  ({ profiles: { lossItem, speedItem, speed }, version }: Props) => {
    const { lossItems, getSpeedItems } = useProfiles();
    const speedItems = getSpeedItems(lossItem);
    const openNewProfile = useNewProfile();
    const otherDatasets = useItems("dataset").ready.filter(({ id }) => id !== lossItem.dataset_id);
    const [testDatasetId, setTestDatasetId] = useTestDataset(version);
    const hasSpeedChoice = speedItems.some(({ id }) => id !== lossItem.id);
    return (
      <Stack gap={6}>
        <Select
          label={hasSpeedChoice ? "Loss profile" : "Profile"}
          size="xs"
          data={toSelectOptions(lossItems)}
          value={lossItem.id}
          onChange={(profile) => setSearchParameters({ profile, speed: null, plan: null })}
        />
        {hasSpeedChoice && (
          <Select
            label="Speed profile"
            size="xs"
            data={toSelectOptions(speedItems)}
            value={speedItem?.id ?? null}
            onChange={(speed) => setSearchParameters({ profile: lossItem.id, speed, plan: null })}
          />
        )}
        {speed && (
          <Text size="xs" c="dimmed">
            Timed in {getEngineLabel(speed.runtime)} at{" "}
            {formatConditions(speed.shapes, speed.cores)}.
          </Text>
        )}
        <Button
          size="xs"
          variant="default"
          leftSection={<Plus size={14} />}
          onClick={openNewProfile}
        >
          {lossItem.dataset_id ? "Try int8 or another pattern" : "Profile again"}
        </Button>
        {lossItem.dataset_id && otherDatasets.length > 0 && (
          <Select
            label="Test dataset"
            size="xs"
            allowDeselect
            placeholder="Held-out split"
            data={toSelectOptions(otherDatasets)}
            value={testDatasetId}
            onChange={setTestDatasetId}
          />
        )}
      </Stack>
    );
  },
);
