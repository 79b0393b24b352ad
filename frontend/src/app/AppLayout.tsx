import {
  Anchor,
  AppShell,
  Badge,
  Burger,
  Group,
  Text,
  useComputedColorScheme,
  useMantineColorScheme,
} from "@mantine/core";
import { useDisclosure, useHotkeys } from "@mantine/hooks";
import { CircleHelp, Moon, Sun } from "lucide-react";
import { type ReactNode, useEffect } from "react";
import { Link, useLocation } from "wouter";
import { JobsButton } from "../jobs/JobsButton";
import { useJobs } from "../jobs/useJobs";
import { IconButton } from "../ui/IconButton";
import { ErrorBoundary } from "./ErrorBoundary";
import { SessionMenu } from "./SessionMenu";

interface Props {
  heading?: ReactNode;
  navigation?: ReactNode;
  aside?: ReactNode;
  children: ReactNode;
}

export function AppLayout({ heading, navigation, aside, children }: Props) {
  const [location] = useLocation();
  const [menuOpened, menu] = useDisclosure();
  // biome-ignore lint/correctness/useExhaustiveDependencies: reset the scroll on navigation
  useEffect(() => void window.scrollTo(0, 0), [location]);
  return (
    <AppShell
      padding="lg"
      transitionDuration={0}
      header={{ height: 52 }}
      navbar={
        navigation
          ? { width: 184, breakpoint: "sm", collapsed: { mobile: !menuOpened } }
          : undefined
      }
      aside={aside ? { width: { base: 340, xl: 420 }, breakpoint: "xs" } : undefined}
    >
      <AppShell.Header>
        <Group h="100%" px="md" gap="xs" wrap="nowrap">
          {navigation && (
            <Burger
              opened={menuOpened}
              onClick={menu.toggle}
              hiddenFrom="sm"
              size="sm"
              aria-label="Screens"
            />
          )}
          <Anchor component={Link} href="/" c="inherit" underline="never" flex="none">
            <Group gap={8}>
              <img src="/logo.svg" alt="" width={26} height={26} />
              <Text fw={650}>Billhook</Text>
            </Group>
          </Anchor>
          <Group gap="xs" wrap="nowrap" flex={1} miw={0}>
            {heading}
          </Group>
          <HeaderActions />
        </Group>
      </AppShell.Header>
      {navigation && (
        <AppShell.Navbar p="xs" onClick={menu.close}>
          {navigation}
        </AppShell.Navbar>
      )}
      <AppShell.Main>
        <ErrorBoundary key={location}>{children}</ErrorBoundary>
      </AppShell.Main>
      {aside && (
        <AppShell.Aside aria-label="Selected layer" style={{ overflowY: "auto" }}>
          <ErrorBoundary>{aside}</ErrorBoundary>
        </AppShell.Aside>
      )}
    </AppShell>
  );
}

function HeaderActions() {
  const [, navigate] = useLocation();
  const { toggleColorScheme } = useMantineColorScheme();
  const isDark = useComputedColorScheme() === "dark";
  const openGlossary = () => navigate("/terms");
  useHotkeys([
    ["t", () => toggleColorScheme()],
    ["shift+?", openGlossary],
    ["?", openGlossary], // Some keyboard layouts need no Shift for "?".
  ]);
  return (
    <>
      {useJobs().error && (
        <Badge color="red" role="alert" flex="none">
          No connection to the server
        </Badge>
      )}
      <JobsButton />
      <IconButton icon={CircleHelp} label="Glossary and shortcuts" onClick={openGlossary} />
      <IconButton
        icon={isDark ? Sun : Moon}
        label={isDark ? "Light theme" : "Dark theme"}
        onClick={() => toggleColorScheme()}
      />
      <SessionMenu />
    </>
  );
}
