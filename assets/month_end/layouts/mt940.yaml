parse: {format: mt940}
