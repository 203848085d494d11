package addons

import (
	"context"
	"errors"
	"slices"
)

// precious are the kinds whose deletion takes data with it.
var precious = []string{
	"Namespace", "CustomResourceDefinition", "PersistentVolume", "PersistentVolumeClaim",
	"VolumeSnapshot", "VolumeSnapshotContent", "VolumeGroupSnapshot", "VolumeGroupSnapshotContent",
}

type owned struct {
	Metadata struct {
		Namespace       string
		OwnerReferences []ref
	}
}

// holdsData reports whether an object is precious, or the garbage collector would delete a claim with it.
func (s server) holdsData(ctx context.Context, object ref, path string) (bool, error) {
	if slices.Contains(precious, object.Kind) {
		return true, nil
	}
	var claims struct{ Items []owned }
	if err := s.Get(ctx, "/api/v1/persistentvolumeclaims", &claims); err != nil {
		return true, err
	}
	seen := map[string]bool{}
	for queue := claims.Items; len(queue) > 0; queue = queue[1:] {
		for _, owner := range queue[0].Metadata.OwnerReferences {
			owner.Namespace = queue[0].Metadata.Namespace
			at, err := s.pathOf(ctx, owner)
			if owner.Kind == "Pod" || errors.Is(err, errNoKind) || seen[identity(at)] { // a pod's is scratch space
				continue
			}
			var next owned
			if err == nil {
				seen[identity(at)], err = true, s.Get(ctx, at, &next)
			}
			if err != nil && !gone(err) {
				return true, err
			}
			queue = append(queue, next)
		}
	}
	return seen[identity(path)], nil
}

// isAnothers reports whether an object is there already, and the agent has not applied it.
func (s server) isAnothers(ctx context.Context, object ref) (bool, error) {
	path, err := s.pathOf(ctx, object)
	var found standing
	if err == nil {
		err = s.Get(ctx, path, &found)
	}
	if errors.Is(err, errNoKind) || gone(err) {
		return false, nil
	}
	return !found.applied(), err
}
