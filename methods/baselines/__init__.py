"""The built-in methods that are not objectives, one in each module. They share only the adapter interface."""
