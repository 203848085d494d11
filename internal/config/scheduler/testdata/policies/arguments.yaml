kind: Policy
apiVersion: v1
predicates:
  - name: GeneralPredicates
  - name: PodFitsResources
  - {name: Zoned, argument: {labelsPresence: {labels: [zone], presence: true}, serviceAffinity: null}}
  - {name: Staying, argument: {labelsPresence: {labels: [retiring]}}}
priorities:
  - {name: MostRequestedPriority, weight: 5}
  - {name: EvenPodsSpreadPriority, weight: 2}
  - {name: Fast, weight: 1000, argument: {labelPreference: {label: ssd, presence: true}}}
  - {name: Quiet, weight: 2, argument: {labelPreference: {label: noisy, presence: false}}}
hardPodAffinitySymmetricWeight: 10
extenders:
  - URLPrefix: https://127.0.0.1:32766/accel
    FilterVerb: filter
    enableHttps: true
    httpTimeout: 30000000000
    tlsConfig: {Insecure: true, ServerName: accel, CAData: null}
    managedResources: [{name: example.com/accel, ignoredByScheduler: true}]
