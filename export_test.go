package truce

// NoBaseMemory forgets at once the versions that were read outside a [Reconciler].
func NoBaseMemory() Option {
	return Option{"NoBaseMemory", func(s *settings) error {
		s.baseMemory = 0
		return nil
	}}
}
