package report

// A Sort is one kind of finding. Its name labels the metric.
type Sort struct{ Name, Message, Cure string }

// Findings about writes that met another writer's.
var (
	PreventedLoss = Sort{
		"prevented-lost-update", "a patch would have erased another writer's list items, and they were kept",
		"Nothing is needed while Truce is in use. To be safe without it, add client.MergeFromWithOptimisticLock, or use truce.Mutate.",
	}
	RefusedPatch = Sort{
		"prevented-lost-update", "a patch would have erased another writer's change to a list, and was refused",
		"Nothing is needed: truce.Reconciler runs the reconcile again. If this value must land, use truce.Mutate.",
	}
	SparedReplacement = Sort{
		"spared-replacement", "a delete would have hit a new object of the same name, and was refused",
		"Nothing is needed while Truce is in use. To be safe without it, pass client.Preconditions with the UID.",
	}
	PreventedStaleData = Sort{
		"prevented-lost-update", "an update carried data from an earlier read under a newer version, and was refused",
		"After reading the object again, make the change anew on that copy, or use truce.Mutate. Do not copy the old status into it.",
	}
	LostUpdate = Sort{
		"lost-update", "a patch erased another writer's change to a list",
		"Change the list with truce.Mutate, or add client.MergeFromWithOptimisticLock to the patch.",
	}
	UnguardedPatch = Sort{
		"possible-lost-update", "a patch met a newer version at every try, and was sent with its lists unguarded",
		"Change the list with truce.Mutate, or add client.MergeFromWithOptimisticLock to the patch.",
	}
	PossibleLoss = Sort{
		"possible-lost-update", "an update carried data from an earlier read under a newer version, and was stored",
		"Unless that is meant, make the change anew on the copy that was read last, or use truce.Mutate.",
	}
	Merge = Sort{
		"merge", "an update met another write, and was merged with it",
		"If this write rests on those fields, pass truce.Strict, or declare them with truce.DependsOn.",
	}
	Refusal = Sort{
		"refusal", "a write met another, and was not merged",
		"Return the error, and truce.Reconciler runs the reconcile again. If this write must land, use truce.Mutate.",
	}
	Mergeable = Sort{
		"refusal", "an update would have been merged, and was refused",
		"Return the error, and truce.Reconciler runs the reconcile again. To save that rerun, pass truce.MergeFor for this kind. " +
			"You then vouch that its updates do not rest on labels, annotations, finalizers, owners or status that others change.",
	}
	MergeableClientset = Sort{Mergeable.Name, Mergeable.Message, Mergeable.Cure + " Under a manager, a clientset needs truce.MergeClientsetUpdates too."}
)
