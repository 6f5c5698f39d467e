package main

func Example() {
	main()
	// Output:
	// refused: over budget
	// refused: over budget
	// refused: over budget
	// refused: over budget
	// left while one runs: 40
	// left once it has settled: 75
}
