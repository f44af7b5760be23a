parse: {format: camt}
