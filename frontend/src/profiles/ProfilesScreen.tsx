import { Button, Select } from "@mantine/core";
import { Plus } from "lucide-react";
import { useItemDetail } from "../api/items";
import { useItems } from "../project/context";
import { ItemPicker } from "../project/ItemPicker";
import { ItemResult } from "../project/ItemResult";
import { ScreenLink } from "../project/ScreenLink";
import { toSelectOptions } from "../project/selectOptions";
import { QueryBoundary } from "../ui/QueryBoundary";
import { Screen } from "../ui/Screen";
import { setSearchParameters, useSearchParameter, useSelectedItem } from "../ui/useSearchParameter";
import { useCurves } from "./curves";
import { useNewProfile } from "./NewProfile";
import { ProfileComparison } from "./ProfileComparison";
import { ProfileEmptyState } from "./ProfileEmptyState";
import { ProfileView } from "./ProfileView";

export default function ProfilesScreen() {
  const { items, ready, query } = useItems("profile");
  const [selectedItem] = useSelectedItem("profile", items);
  const [comparedId, setComparedId] = useSearchParameter("against");
  const other = useItemDetail(
    "profile",
    ready.find(({ id }) => id === comparedId && id !== selectedItem?.id),
  ).data;
  const curves = useCurves(selectedItem?.ready ? selectedItem.id : undefined);
  const openNewProfile = useNewProfile();

  const comparison = ready.length > 1 && (
    <Select
      size="xs"
      w={240}
      aria-label="Profile to compare with"
      placeholder="Compare with…"
      data={[
        { value: "", label: "No comparison" },
        ...toSelectOptions(ready).filter(({ value }) => value !== selectedItem?.id),
      ]}
      value={other?.id ?? null}
      onChange={(id) => setComparedId(id || null)}
    />
  );
  const actions = selectedItem && (
    <>
      <ItemPicker
        kind="profile"
        items={items}
        selectedItem={selectedItem}
        selectItem={(profile) => setSearchParameters({ profile, speed: null, plan: null })}
      />
      <Button variant="default" leftSection={<Plus size={16} />} onClick={openNewProfile}>
        New profile
      </Button>
      <ScreenLink to="plan">Plan</ScreenLink>
    </>
  );
  return (
    <Screen
      title="Profiles"
      description="What pruning each layer gains in time and costs in quality."
      actions={actions}
    >
      <QueryBoundary query={query}>
        {() =>
          selectedItem ? (
            <ItemResult kind="profile" item={selectedItem}>
              {(profile) => (
                <QueryBoundary query={curves} height={480}>
                  {(curves) => (
                    <ProfileView profile={profile} curves={curves} controls={comparison}>
                      {(setting) =>
                        other && (
                          <ProfileComparison first={profile} second={other} setting={setting} />
                        )
                      }
                    </ProfileView>
                  )}
                </QueryBoundary>
              )}
            </ItemResult>
          ) : (
            <ProfileEmptyState />
          )
        }
      </QueryBoundary>
    </Screen>
  );
}
