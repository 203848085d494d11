package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"

	"nodeagent/internal/api"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/rollout"
	"nodeagent/internal/text/problem"
)

// Control alters what is asked of the rollouts of all pools, or of one. It returns those pools as they were.
func Control(
	ctx context.Context, server *kubeapi.Client, pool string, change func(api.Controls, string),
) (rollout.Summary, error) {
	before, err := Status(ctx, server, pool)
	if _, unknown := errors.AsType[problem.List](err); unknown {
		if record, _ := server.Pool(ctx, pool); record.Version != "" { // it is scaled to nothing
			before, err = rollout.Summary{Pools: []rollout.PoolSummary{{Name: pool, Staged: true}}}, nil
		}
	}
	if err != nil {
		return before, err
	}
	for {
		stored, err := server.ReadConfigMap(ctx, kubeapi.SystemMaps, api.ControlsName)
		controls := api.Controls{}
		maps.Copy(controls, stored.Data)
		if change(controls, pool); err == nil && !maps.Equal(controls, stored.Data) {
			_, err = server.WriteConfigMap(ctx, kubeapi.SystemMaps, api.ControlsName,
				stored.Metadata.ResourceVersion, stored.Metadata.Labels, controls)
		}
		if err == nil {
			return before, nil
		}
		if kubeapi.Code(err) != http.StatusConflict {
			return before, fmt.Errorf("writing the ConfigMap kube-system/%s: %w", api.ControlsName, err)
		}
	}
}
