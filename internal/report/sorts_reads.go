package report

// Findings about writes that repeat for ever.
var (
	TimestampLoop = Sort{
		"timestamp-loop", "each reconcile changes only a timestamp, and that wakes the next",
		"Set the time only when something else changes, as meta.SetStatusCondition does. Until then the reconcile is slowed.",
	}
	StateLoop = Sort{
		"state-loop", "each reconcile takes an object through the same states, and that wakes the next",
		"Write only when the result differs from what is stored, and keep lists in one order. Until then the reconcile is slowed.",
	}
	FieldFight = Sort{
		"field-fight", "an update keeps reverting a field that another manager sets",
		"Set the field only when the object is created, or stop the other writer.",
	}
)

// Findings about calls that no rerun can cure.
var (
	OutsideCache = Sort{
		"outside-cache", "a read did not find an object that exists, as it lies outside the cache's selector",
		"Give the object what the selector asks for, widen the cache, or read it with the manager's GetAPIReader.",
	}
	ApplyConflict = Sort{
		"apply-conflict", "an apply would change a field that another manager owns, and fails each time",
		"Leave the field out, pass client.ForceOwnership, or use truce.Apply with truce.Take or truce.Leave.",
	}
	UnsavedChange = Sort{
		"unsaved-change", "a write's answer replaced changes that the write did not store, and no later write stored them",
		"Status and the rest are written apart, and each answer replaces both. Make this change after the write, or use truce.Mutate.",
	}
)
