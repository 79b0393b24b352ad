import { Skeleton, Text } from "@mantine/core";
import { useQuery } from "@tanstack/react-query";
import { useMemo } from "react";
import { client, hasStatus, unwrapResponse } from "../api/client";
import { getItemsQueryOptions, getProjectParams, useItemDetail } from "../api/items";
import { useSelectedLayer } from "../layers/useSelectedLayer";
import { ProjectContext, type ProjectState } from "../project/context";
import { ProjectMenu } from "../project/ProjectMenu";
import { SCREEN_NAMES } from "../project/screenNames";
import { useLayerNames } from "../project/useLayerNames";
import { createLazyComponent } from "../ui/lazyComponent";
import { Notice } from "../ui/Notice";
import { AppLayout } from "./AppLayout";
import { Navigation } from "./Navigation";
import { NotFound } from "./NotFound";
import { SCREENS } from "./screenComponents";
import { useScreenPrefetch } from "./useScreenPrefetch";

const LayerPanel = createLazyComponent(() => import("../layers/LayerPanel"));
const ModelUploadScreen = createLazyComponent(() => import("../project/ModelUploadScreen"));

export function ProjectLayout({ id, screen = "optimize" }: { id: string; screen?: string }) {
  const { data: project, error: projectError } = useQuery({
    queryKey: ["project", id],
    queryFn: () => unwrapResponse(client.GET("/api/projects/{project_id}", getProjectParams(id))),
  });
  const { data: models } = useQuery(getItemsQueryOptions("model", id));
  const model = models?.find((candidate) => candidate.id === project?.model_id);
  const detail = useItemDetail("model", model);
  const summary = detail.data?.summary;
  const names = useLayerNames(model);
  const projectState = useMemo<ProjectState | null>(
    () => (project && model && summary && names ? { project, model, summary, ...names } : null),
    [project, model, summary, names],
  );
  const screenName = SCREEN_NAMES.find((name) => name === screen);
  const ScreenComponent = screenName && SCREENS[screenName].Component;
  useScreenPrefetch(id, screenName);
  const [selected] = useSelectedLayer();
  const layer = projectState?.summary.layers.find((candidate) => candidate.id === selected);

  function renderContent() {
    if (hasStatus(projectError, 404)) return <NotFound reason="This project has been deleted." />;
    if (!ScreenComponent) return <NotFound />;
    if (projectState) return <ScreenComponent />;

    const error = projectError ?? detail.error;
    if (error) return <Notice kind="error">{error.message}</Notice>;
    if (project && models && !model?.ready)
      return <ModelUploadScreen project={project} models={models} />;
    return <Skeleton height={320} />;
  }

  const heading = project && (
    <>
      <Text c="dimmed">/</Text>
      <Text fw={500} truncate>
        {project.name}
      </Text>
      <ProjectMenu project={project} />
    </>
  );
  return (
    <ProjectContext value={projectState}>
      <AppLayout
        heading={heading}
        navigation={<Navigation projectId={id} currentScreen={screen} />}
        aside={layer && <LayerPanel layer={layer} />}
      >
        {renderContent()}
      </AppLayout>
    </ProjectContext>
  );
}
