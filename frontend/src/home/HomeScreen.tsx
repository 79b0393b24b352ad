import { Container, Group, Stack, TextInput, Title } from "@mantine/core";
import { useDebouncedValue } from "@mantine/hooks";
import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { Search } from "lucide-react";
import { useState } from "react";
import { client, unwrapResponse } from "../api/client";
import { QueryBoundary } from "../ui/QueryBoundary";
import { Screen } from "../ui/Screen";
import { NewProject } from "./NewProject";
import { ProjectList } from "./ProjectList";
import { SystemInfo } from "./SystemInfo";
import { WorkflowSteps } from "./WorkflowSteps";

const PAGE_SIZE = 48;

export default function HomeScreen() {
  const [inputText, setInputText] = useState("");
  const [search] = useDebouncedValue(inputText.trim(), 150);
  const [visibleCount, setVisibleCount] = useState(PAGE_SIZE);
  const projects = useQuery({
    queryKey: ["projects", search, visibleCount],
    // One extra row shows whether another page exists.
    queryFn: () =>
      unwrapResponse(
        client.GET("/api/projects", { params: { query: { search, limit: visibleCount + 1 } } }),
      ),
    placeholderData: keepPreviousData,
  });
  return (
    <Container size={1180} px={0} pt="md">
      <Screen
        title="Make a model fast on CPUs"
        description="Bring a model and a few hundred samples. Leave with a faster model, its speed and quality measured."
      >
        <NewProject />
        <QueryBoundary query={projects} height={120}>
          {(matches) =>
            matches.length > 0 || search || projects.isPlaceholderData ? (
              <Stack gap="sm" mt="sm">
                <Group justify="space-between">
                  <Title order={2}>Projects</Title>
                  <TextInput
                    type="search"
                    size="xs"
                    aria-label="Search the projects"
                    placeholder="Search the projects"
                    leftSection={<Search size={14} />}
                    value={inputText}
                    onChange={(event) => setInputText(event.target.value)}
                  />
                </Group>
                <ProjectList
                  projects={matches.slice(0, visibleCount)}
                  onShowMore={
                    matches.length > visibleCount
                      ? () => setVisibleCount(visibleCount + PAGE_SIZE)
                      : undefined
                  }
                />
              </Stack>
            ) : (
              <WorkflowSteps />
            )
          }
        </QueryBoundary>
        <SystemInfo />
      </Screen>
    </Container>
  );
}
