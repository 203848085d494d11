package main

import "strings"

// target is a package to mutate.
type target struct {
	dir string
	// critical lists the functions in which a mistake could delete data or exceed a limit. None of their mutants may
	// survive, unless it is listed in equivalent.
	critical []string
	// equivalent gives, by "FUNCTION: CHANGE", the reason why a critical mutant behaves like the original code.
	equivalent map[string]string
	// onlyCritical and tests narrow a package that also does I/O to its decisions, and to the tests of those.
	onlyCritical bool
	tests        string
}

var targets = []target{
	{
		dir:      "internal/api",
		critical: strings.Fields("ParseLimit Limit.Of Controls.Paused Report.Well"),
		equivalent: map[string]string{
			"ParseLimit: <= for < in `n < 0`": "the case before it handles 0",
		},
	},
	{
		dir: "internal/policy",
		critical: strings.Fields(`
			Record Node.LeftBehind
			Situation.dataSteps Situation.restoreSteps Situation.checkServable Situation.requestApplies
			Situation.abandoned Situation.restoring Situation.startsNewCluster Situation.backup
			Situation.checkOwner Keys.Own Keys.Claim Keys.decrypts Keys.undecryptable
			Situation.encryptionInUse Situation.lostKey Situation.checkEncryption Situation.Narrowed
			Situation.checkStored Situation.checkControlPlane
			Situation.checkEtcd CheckEtcd Etcd.Choose Etcd.mayUpgrade EtcdRelease.Serves Situation.migrates
			Decide Situation.checkHost Situation.checkCluster Situation.Forced Situation.urgent
			Situation.planSlot Situation.rolloutSettings Situation.drainsItself MayRetry
			Situation.planRestarts Situation.lockedRestarts Quorum.awaited Situation.checkShrinks
			Situation.awaitsOthers Situation.listensFirst Situation.checkKubelets
			Situation.lockNeed Situation.checkLock Lock.Take Lock.End`),
		equivalent: map[string]string{
			"CheckEtcd: <= for < in `r.Minor < data`": "the case before it handles equal versions",
		},
	},
	{dir: "internal/backups", critical: strings.Fields("Expired ParseUploads MakeRoom newestCopyFirst")},
	{dir: "internal/workload"},
	{dir: "internal/config/registry"},
	{dir: "internal/addonset"},
	{
		dir: "internal/rollout",
		critical: strings.Fields(`
			rulesOf Pool.Advance Pool.grant Pool.absent Pool.follow Pool.halt Pool.forget Pool.recordFaults
			Pool.Label Pool.Fallback Permits Member.Pool Member.down Member.left`),
	},
	{dir: "internal/taints", critical: strings.Fields("Next Request.adopt Request.Evicting isSystem")},
	{
		dir: "internal/etcd",
		critical: strings.Fields(`
			Decide decideWithoutData isBootstrapping Answer.isRestored Answer.isVoter HasQuorumWithout
			ReadyToRestore holderOf MarkSuperseded`),
		onlyCritical: true,
		tests:        "^Test(Decide|HasQuorumWithout)",
	},
	{
		dir:      "internal/etcd/storage",
		critical: []string{"Store.prune"},
		equivalent: map[string]string{
			"Store.prune: >= for > in `name > newest`": "an earlier case handles newest itself",
			"Store.prune: drop term `err != nil`":      "a directory that cannot be opened lists no names",
		},
		onlyCritical: true,
		tests:        "^TestLocalRetention",
	},
	{
		dir:          "internal/controller/clientcert",
		critical:     strings.Fields("facts.checkJoin facts.checkRenewal facts.alive facts.belongsToVM"),
		onlyCritical: true,
		tests:        "^TestRules",
	},
	{
		dir:          "internal/controller/rollout",
		critical:     []string{"memberCache.askCloud"},
		onlyCritical: true,
		tests:        "^TestWhatTheCloudsAnswerMeans",
	},
}
