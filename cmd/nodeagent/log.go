package main

import (
	"os"

	"go.uber.org/zap"

	"nodeagent/internal/kube/client"
	"nodeagent/internal/logging"
)

func (o *options) logger() *zap.Logger {
	log := logging.New(os.Stderr, o.level, o.logFormat == "json")
	client.SetLogger(log)
	return log
}
