apiVersion: kubescheduler.config.k8s.io/v1
extenders:
  - bindVerb: bind
    enableHTTPS: false
    filterVerb: filter
    managedResources:
      - name: example.com/accel-percent
    nodeCacheCapable: true
    prioritizeVerb: priorities
    urlPrefix: http://127.0.0.1:32766/accel-scheduler
    weight: 1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: default-scheduler
