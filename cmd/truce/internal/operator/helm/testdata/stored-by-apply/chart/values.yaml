color: blue
