package services

import (
	"context"
	"slices"
	"strings"

	"go.uber.org/zap"

	"nodeagent/internal/host/images"
	"nodeagent/internal/node/action"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
)

// lostPause returns the archive that holds the pause image if containerd lacks that image, and otherwise "".
func (m *Manager) lostPause(ctx context.Context, tools plan.Tools) string {
	if tools.Pause == "" || !m.host.LacksImage(ctx, tools, tools.Pause) {
		return ""
	}
	return images.ArchiveOf(m.root, tools.Pause)
}

// CheckPauseImage is a check for drift.
func (m *Manager) CheckPauseImage(ctx context.Context, p *plan.Plan) string {
	if m.lostPause(ctx, p.Tools) != "" {
		return "containerd has lost the pause image"
	}
	return ""
}

// ImportPause returns the action that imports the archive with the pause image. Every pod needs that image,
// so this action comes before the kubelet starts.
func (s *Starter) ImportPause() action.Action { return s.importImages(true) }

// ImportOthers returns the action that imports the other archives, which need not hold up the kubelet.
func (s *Starter) ImportOthers() action.Action { return s.importImages(false) }

func (s *Starter) archives(ctx context.Context, pause bool) ([]string, error) {
	m, tools := s.manager, s.plan.Tools
	archives, err := images.Pending(m.root, tools.ContainerdRoot)
	archives = slices.DeleteFunc(archives, func(archive string) bool {
		holds, _ := images.Holds(m.root, archive, tools.Pause) // Importing a broken archive reports the error.
		return holds != pause
	})
	if pause && len(archives) == 0 {
		if lost := m.lostPause(ctx, tools); lost != "" {
			archives = []string{lost}
		}
	}
	return archives, err
}

func (s *Starter) importImages(pause bool) action.Action {
	var archives []string
	describe := func(ctx context.Context) (_ string, err error) {
		if archives, err = s.archives(ctx, pause); len(archives) == 0 {
			return "", err
		}
		return "import " + strings.Join(archives, ", ") + " into containerd", err
	}
	return action.If(describe, func(ctx context.Context) error {
		if err := s.await(ctx, "containerd", state.Goal{Running: []string{plan.Containerd}}); err != nil {
			return err
		}
		for _, archive := range archives {
			s.manager.log.Info("importing "+archive, zap.String("archive", archive))
			if err := s.manager.host.ImportImage(ctx, s.plan.Tools, archive); err != nil {
				return err
			}
		}
		return nil
	})
}
