package controller

import (
	"context"
	"errors"
	"net/http"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/controller/instances"
	"nodeagent/internal/controller/rounds"
	"nodeagent/internal/metadata"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan"
)

// cloudTimeout leaves time to tell a joining node that the cloud did not answer.
const cloudTimeout = rounds.WorkTimeout - 2*time.Second

// cloudAccess is how the controller asks the cloud. It is zero on a cloud that cannot be asked.
type cloudAccess struct {
	attest func(ctx context.Context, attestation []byte, binding string) (cloud.Caller, error)
	vms    *instances.Finder
}

// openCloud sends no request.
func openCloud(settings plan.Controller, log *zap.Logger) (cloudAccess, error) {
	if settings.Cloud == "" && len(settings.Identities) > 0 {
		return cloudAccess{}, errors.New("NODE_IDENTITIES is set, but this master's cloud does not support attestation")
	} else if settings.Cloud == "" {
		return cloudAccess{}, nil
	}
	attestor, err := metadata.OpenAttestor(cloud.Name(settings.Cloud), settings.Metadata)
	if err != nil {
		return cloudAccess{}, err
	}
	web := &http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, MaxConnsPerHost: 64, MaxIdleConnsPerHost: 64,
			IdleConnTimeout: 15 * time.Second,
		},
		Timeout:       cloudTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return cloudAccess{
		attest: func(ctx context.Context, attestation []byte, binding string) (cloud.Caller, error) {
			began := time.Now()
			caller, err := attestor.Attest(ctx, web, attestation, binding)
			log.Debug("checked an attestation", zap.String("instance", caller.ID),
				zap.String("identity", caller.Identity), zap.Duration("took", time.Since(began)), zap.Error(err))
			return caller, err
		},
		vms: instances.NewFinder(attestor.Batch(), func(ctx context.Context, ids []string) []cloud.Found {
			began := time.Now()
			found := attestor.Find(ctx, web, ids)
			log.Debug("looked up VMs in the cloud", zap.Strings("providerIDs", ids), zap.Duration("took", time.Since(began)))
			return found
		}),
	}, nil
}
