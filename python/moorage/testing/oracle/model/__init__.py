"""A slow and plain scheduler to compare the engine with. It takes only parsed values and views from the core."""
