import { Anchor, Button, Group, Paper, SimpleGrid, Stack, Text } from "@mantine/core";
import { Link } from "wouter";
import type { Api } from "../api/client";
import { isActive, useJobs } from "../jobs/useJobs";
import { ProjectMenu } from "../project/ProjectMenu";
import { getProjectUrl } from "../project/screenNames";
import { describeOutcome } from "../results/describeOutcome";
import { formatSpeedup, formatTimestamp } from "../ui/format";
import { SourceBadge } from "../ui/Stat";
import classes from "./ProjectList.module.css";

export function ProjectList({
  projects,
  onShowMore,
}: {
  projects: Api["Project"][];
  onShowMore?: () => void;
}) {
  const activeJobs = useJobs().data?.filter(isActive);
  return (
    <>
      {projects.length === 0 && (
        <Text size="sm" c="dimmed">
          No project matches.
        </Text>
      )}
      <SimpleGrid cols={{ base: 1, sm: 2, md: 3 }}>
        {projects.map((project) => (
          <ProjectCard
            key={project.id}
            project={project}
            activeJobTitle={activeJobs?.findLast((job) => job.project_id === project.id)?.title}
          />
        ))}
      </SimpleGrid>
      {onShowMore && (
        <Button variant="default" mx="auto" onClick={onShowMore}>
          Show more
        </Button>
      )}
    </>
  );
}

function ProjectCard({
  project,
  activeJobTitle,
}: {
  project: Api["Project"];
  activeJobTitle?: string;
}) {
  const { name, description, best, created_at } = project;
  return (
    <Paper component="article" withBorder p="md" className={classes.card}>
      <Stack gap={4} h="100%">
        <Group justify="space-between" wrap="nowrap" gap="xs">
          <Anchor
            component={Link}
            href={getProjectUrl(project)}
            className={classes.link}
            c="inherit"
            fw={600}
            underline="never"
            truncate
          >
            {name}
          </Anchor>
          <ProjectMenu project={project} />
        </Group>
        <Text size="xs" c="dimmed" lineClamp={2}>
          {description || formatTimestamp(created_at)}
        </Text>
        <Group gap="xs" mt="auto" pt="xs" mih={42} wrap="nowrap">
          {best ? (
            <>
              <Text fz={22} fw={620} flex="none">
                {formatSpeedup(best.speedup)}
              </Text>
              <Text size="xs" c="dimmed" flex={1}>
                {describeOutcome(best)}
              </Text>
              <SourceBadge source="Measured" />
            </>
          ) : (
            <Text size="sm" c="dimmed" truncate>
              {activeJobTitle ? `${activeJobTitle}…` : "No result yet"}
            </Text>
          )}
        </Group>
      </Stack>
    </Paper>
  );
}
