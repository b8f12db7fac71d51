"""From labelled data to matrices and back: alignment, layout, the response, missing values."""
